// Runs a stage's folds for several points at once, with their states in registers.
#pragma once

#include "compiler/cpu/schedule/tiling.h"

typedef struct {
    const Expr **indices;
    const Expr *step_offset; // added to the step that a Sweep runs across; else NULL
    Value *states;           // variables, one for each fold
} Point;

typedef LIST(Point) Points;

// The innermost loops are unrolled while they come to no more steps and instructions than these.
typedef struct {
    int64_t steps, cost;
} Unrolling;

// Loops over a stage's steps. Where `across` is not -1, that step is `start + counter * stride`
// plus each point's offset, and with `masked`, lanes past its extent do nothing.
typedef struct {
    Shape loops;
    int across;
    const Expr *start;
    int64_t stride;
    bool masked;
    Unrolling unrolling;
} Sweep;

// How many of a stage's innermost steps are unrolled, for a block of so many points.
int unrolled_rank(ExprPool *pool, const Node *stage, int point_count, Unrolling unrolling);
// Adds a point whose states have `lanes`, and start as the folds do or else as their identities.
void points_add(Lowering *lowering, const Node *stage, Points *points, Point point, int lanes,
                bool from_identity);
// Folds in the items at `steps`.
void points_step(Lowering *lowering, const Node *stage, const Points *points, const Expr **steps);
void points_sweep(Lowering *lowering, const Node *stage, const Points *points, const Sweep *sweep);
// The point's states, for Bindings.
const Expr **point_states(Lowering *lowering, const Node *stage, const Point *point);
// Combines two partial results of a fold that has an identity.
Value fold_combine(Lowering *lowering, const Node *stage, int number, Value a, Value b);
