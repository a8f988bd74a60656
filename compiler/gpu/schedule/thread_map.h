// The general GPU schedule, which suits any stage. A workgroup computes several outputs, each a
// point of the domain or a run of them. The invocations of one output are its reducers: they share
// the steps, and then combine their states within a subgroup and in shared memory. So it covers
// maps and scatters (one reducer), reductions of rows and of columns, and GEMVs in either layout.
#pragma once

#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/machine.h"

enum { COMBINED_AT_ONCE = 8 }; // states, between two barriers

typedef struct {
    const Node *stage;
    Axis points, steps;
    // Where a map transposes, a workgroup takes a tile, so that its reads share cache lines too:
    // `height` positions of the dimension that they run along. Otherwise, this axis is empty.
    Axis across;
    int height;
    // An output is all of the few points that share its largest read, such as a small batch.
    Axis copies;
    int point_lanes, step_lanes; // at most one of them is above 1, unless it is `packed`
    bool packed;                 // its steps are those of packed_gemv.h
    int outputs;                 // of a workgroup
    int reducers;                // of an output: a power of two
    int subgroup_reducers;       // those of them that combine by shuffles
    bool reducers_adjoin;        // they are neighbouring invocations; otherwise the outputs are
    int unrolled_trips;          // of the loop over the steps
} ThreadMap;

// What a stage has to work with.
typedef struct {
    const GpuMachine *machine;
    uint32_t dimensions; // of the domain, to deal out
    int invocations;     // a power of two
    int64_t shared_bytes;
    int64_t subgroup; // 0 if there are none
    // For the guesses: the invocations to keep busy in all, and the most points to fold at once.
    int64_t wanted;
    int fold_lanes;
} Workgroup;

// Where reducers combine states: words of 32 and of 64 bits. Stages take turns in it.
typedef struct {
    Memory *narrow, *wide;
} Exchange;

// thread_map_plan.c
bool exchange_is_wide(ElementType type);
ElementType thread_map_state_type(const Node *stage, int fold);
// The most invocations, up to `most`, with which a stage can take packed weights as such.
int thread_map_invocations(ExprPool *pool, const Node *stage, int most, int64_t shared_bytes);
ThreadMap thread_map_choose(ExprPool *pool, const Node *stage, Workgroup workgroup,
                            Chooser *chooser);
// How many rounds a workgroup would need for all the points.
const Expr *thread_map_rounds(ExprPool *pool, const ThreadMap *map);
// The same for one line of tiles, where there is an axis `across`.
const Expr *thread_map_rounds_along_points(ExprPool *pool, const ThreadMap *map);
// How many runs of steps there are, for the reducers to share.
const Expr *thread_map_step_runs(ExprPool *pool, const ThreadMap *map);
// The most loop trips of an invocation in one round.
const Expr *thread_map_trips(ExprPool *pool, const ThreadMap *map);

// thread_map.c
Exchange exchange_start(Kernel *kernel);
// Emits one round. `indices` holds the dimensions that are not dealt out, and room for the others.
void thread_map_emit(Lowering *lowering, const ThreadMap *map, Exchange exchange, const Expr *round,
                     const Expr **indices);
