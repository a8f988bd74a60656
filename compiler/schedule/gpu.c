// Chooses among the GPU schedules. A lone stage spreads over many workgroups; several stages run in
// one workgroup for each row, with their locals in shared memory.
#include "base/integer.h"
#include "compiler/schedule/gpu_contraction.h"
#include "compiler/schedule/gpu_team.h"
#include "compiler/schedule/schedule.h"

enum {
    LEAST_INVOCATIONS = 32,
    MOST_INVOCATIONS = 256,
    DEVICE_INVOCATIONS = 1 << 16, // that keep a large GPU busy
};

static int power_of_two_above(int64_t count, const Target *target) {
    int invocations = 1;
    while (invocations < larger(count, LEAST_INVOCATIONS) &&
           invocations <= smaller(target->invocations, MOST_INVOCATIONS) / 2) {
        invocations *= 2;
    }
    return invocations;
}

// The points and steps of a stage's row, or of all of a lone stage.
static int64_t work_of(ExprPool *pool, const Node *stage, uint32_t dimensions) {
    Axis points = axis_of(stage->domain, dimensions, NO_DIMENSION);
    int64_t count = smaller(expr_estimate(axis_size(pool, &points)), DEVICE_INVOCATIONS);
    return count * smaller(expr_estimate(shape_count(pool, stage->steps)), DEVICE_INVOCATIONS);
}

static const Node *lone_stage(const Executable *executable) {
    const Block *body = &executable->graph->body;
    return body->nodes.count == 1 ? body->nodes.items[0] : NULL;
}

static Teams lone_teams(ExprPool *pool, const Node *stage, const Target *target) {
    int invocations = power_of_two_above(work_of(pool, stage, UINT32_MAX), target);
    TeamBudget budget = {UINT32_MAX, invocations, DEVICE_INVOCATIONS, target->shared_bytes};
    return teams_choose(pool, stage, budget);
}

Launch gpu_launch(const Executable *executable, const Target *target) {
    ExprPool *pool = executable->graph->pool;
    Launch launch = {executable->rows, expr_size(pool, 0)};
    const Node *stage = lone_stage(executable);
    GpuContraction contraction;
    if (stage && gpu_contraction_choose(pool, stage, target, &contraction)) {
        launch.tiles = gpu_contraction_tiles(pool, &contraction);
    } else if (stage) {
        Teams teams = lone_teams(pool, stage, target);
        launch.tiles = teams_turns(pool, &teams);
    }
    return launch;
}

static void schedule_lone_stage(Lowering *lowering, const Node *stage, const Target *target) {
    Teams teams = lone_teams(lowering->pool, stage, target);
    lowering->kernel->invocations = teams.teams * teams.members;
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *tile = gpu_tile(lowering, teams_turns(lowering->pool, &teams));
    teams_emit(lowering, &teams, exchange_start(lowering->kernel), tile, indices);
}

// Returns the bytes of shared memory that are left.
static int64_t place_locals(const Lowering *lowering, const Target *target) {
    int64_t left = target->shared_bytes;
    FOR_EACH (local, lowering->executable->locals) {
        Memory *memory = lowering->kernel->memories.items[(*local)->id];
        memory->size = (*local)->shape.dims[0]->max;
        left -= round_up(memory->size * element_info(memory->type)->bytes, 16);
    }
    return left;
}

static void schedule_rows(Lowering *lowering, const Target *target) {
    ExprPool *pool = lowering->pool;
    const Executable *executable = lowering->executable;
    uint32_t dimensions = UINT32_MAX << 1;
    int64_t work = 1;
    FOR_EACH (stage, executable->graph->body.nodes) {
        work = larger(work, work_of(pool, *stage, dimensions));
    }
    // With rows enough to fill the device, fewer invocations spend less on combining.
    int64_t share = DEVICE_INVOCATIONS / larger(expr_estimate(executable->rows), 1);
    int invocations = power_of_two_above(larger(smaller(work, share), work / 16), target);
    lowering->kernel->invocations = invocations;
    // Stages may need the exchange's two memories in different shares.
    TeamBudget budget = {dimensions, invocations, invocations, place_locals(lowering, target) / 2};
    Exchange exchange = exchange_start(lowering->kernel);
    const Expr *row = gpu_tile(lowering, executable->rows);

    FOR_EACH (stage, executable->graph->body.nodes) {
        if (stage != executable->graph->body.nodes.items) {
            gpu_barrier(lowering);
        }
        Teams teams = teams_choose(pool, *stage, budget);
        const Expr *turns = teams_turns(pool, &teams);
        const Expr *indices[MAX_LOOPS] = {row};
        teams_emit(lowering, &teams, exchange, lower_for(lowering, turns), indices);
        if (teams.members > 1 && !expr_is(turns, 1)) {
            gpu_barrier(lowering);
        }
        lower_end(lowering);
    }
}

Kernel *gpu_schedule(const Executable *executable, const Target *target) {
    Lowering lowering = lower_start(executable, target);
    const Node *stage = lone_stage(executable);
    GpuContraction contraction;
    if (!stage) {
        schedule_rows(&lowering, target);
    } else if (gpu_contraction_choose(lowering.pool, stage, target, &contraction)) {
        gpu_contraction_emit(&lowering, &contraction);
    } else {
        schedule_lone_stage(&lowering, stage, target);
    }
    loop_finish(lowering.kernel);
    return lowering.kernel;
}
