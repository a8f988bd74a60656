// A walk is a fold that follows links, as a row does down a decision tree: each step loads from
// where its state points, and does the same as the step before. So once a step changes no state,
// the rest are skipped.
#pragma once

#include "compiler/cpu/schedule/folding.h"

// So many vectors walk together, and hide the latency of each other's gathers.
enum { WALK_VECTORS = 2 };

bool is_walk(ExprPool *pool, const Node *stage);
// Takes the place of points_sweep.
void walk_sweep(Lowering *lowering, const Node *stage, const Points *points);
