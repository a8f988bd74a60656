// The general GPU schedule, which suits any stage. A workgroup is split into teams. Each team takes
// a point of the domain, or a run of them; its members share the steps, and then combine their
// states within a subgroup and in shared memory. So it covers maps and scatters (teams of one),
// reductions of rows and of columns, and matrix-vector products in either layout.
#pragma once

#include "compiler/gpu/schedule/axis.h"

enum {
    COMBINED_AT_ONCE = 8, // states, between two barriers
    UNROLLED_TRIPS = 12,
};

typedef struct {
    const Node *stage;
    Axis points, steps;
    // Where a map transposes, a workgroup takes a patch, so that its reads share cache lines too:
    // `height` positions of the dimension that they run along. Otherwise, this axis is empty.
    Axis across;
    int height;
    // A team takes all of the few points that share its largest read, such as a small batch.
    Axis copies;
    int point_lanes, step_lanes; // at most one of them is above 1
    int members;                 // of a team: a power of two
    int swappers;                // its members in one subgroup
    int teams;                   // of a workgroup
    bool members_adjoin;         // they are neighbouring invocations; otherwise the teams are
} Teams;

// What a stage has to work with.
typedef struct {
    uint32_t dimensions; // of the domain, to deal out
    int invocations;     // of a workgroup: a power of two
    int64_t wanted;      // invocations that it should keep busy in all
    int64_t shared_bytes;
    int64_t subgroup; // 0 if there are none
    int fold_lanes;   // the most points that a team folds at once, sharing what they all read
} TeamBudget;

// Where teams combine states: words of 32 and of 64 bits. Stages take turns in it.
typedef struct {
    Memory *narrow, *wide;
} Exchange;

// team_plan.c
bool exchange_is_wide(ElementType type);
ElementType teams_state_type(const Node *stage, int fold);
// What each step evaluates.
ExprList teams_step_roots(ExprPool *pool, const Node *stage);
Teams teams_choose(ExprPool *pool, const Node *stage, TeamBudget budget);
// How many turns a workgroup would need for all the points.
const Expr *teams_turns(ExprPool *pool, const Teams *teams);
// The same for one patch, where there is an axis `across`.
const Expr *teams_turns_along_points(ExprPool *pool, const Teams *teams);
// The most loop trips of an invocation in one turn.
const Expr *teams_trips(ExprPool *pool, const Teams *teams);

// team.c
Exchange exchange_start(Kernel *kernel);
// Emits one turn. `indices` holds the dimensions that are not dealt out, and room for the others.
void teams_emit(Lowering *lowering, const Teams *teams, Exchange exchange, const Expr *turn,
                const Expr **indices);
