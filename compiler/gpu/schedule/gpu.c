// Chooses among the GPU schedules. A lone stage spreads over many workgroups; several stages run in
// one workgroup for each row, with their locals in shared memory, unless they are attention.
#include "base/integer.h"
#include "compiler/gpu/schedule/attention.h"
#include "compiler/gpu/schedule/product.h"
#include "compiler/gpu/schedule/team.h"
#include "compiler/loop/arithmetic.h"
#include "compiler/schedule/schedule.h"

enum {
    LEAST_INVOCATIONS = 32,
    MOST_INVOCATIONS = 256,
    MOST_ROW_INVOCATIONS = 1024,
    UNROLLED_TURNS = 4,
    DEVICE_INVOCATIONS = 1 << 17, // that keep a large GPU busy
    SOFTWARE_INVOCATIONS = 1 << 8,
    SOFTWARE_LANES = 16,
    MOST_ROW_SHARE = 16, // points or steps of one invocation, where more could be had
};

static int invocations_for(int64_t work, int most, const Target *target) {
    int invocations = 1;
    while (invocations < larger(work, larger(LEAST_INVOCATIONS, target->subgroup)) &&
           invocations <= smaller(target->invocations, most) / 2) {
        invocations *= 2;
    }
    return invocations;
}

// The most points and steps of any stage, along these dimensions.
static int64_t work_of(const Executable *executable, uint32_t dimensions) {
    int64_t most = 1;
    FOR_EACH (stage, executable->graph->body.nodes) {
        Axis axis = axis_of((*stage)->domain, dimensions, NO_DIMENSION);
        int64_t points = expr_estimate(axis_size(executable->graph->pool, &axis));
        most = larger(most, smaller(points, DEVICE_INVOCATIONS) *
                                smaller(shape_estimate((*stage)->steps), DEVICE_INVOCATIONS));
    }
    return most;
}

static bool has_rows(const Executable *executable) {
    return executable->graph->body.nodes.count > 1;
}

static int64_t local_elements(const Tensor *local) {
    return local->shape.dims[0]->max;
}

static TeamBudget budget_of(const Executable *executable, const Target *target) {
    bool is_software = target_has(target, FEATURE_SOFTWARE);
    TeamBudget budget = {.dimensions = UINT32_MAX,
                         .wanted = is_software ? SOFTWARE_INVOCATIONS : DEVICE_INVOCATIONS,
                         .shared_bytes = target->shared_bytes,
                         .subgroup = target->subgroup,
                         .fold_lanes = GPU_LANES};
    if (!has_rows(executable)) {
        int64_t work = work_of(executable, UINT32_MAX);
        budget.invocations = invocations_for(is_software ? 0 : work, MOST_INVOCATIONS, target);
        budget.fold_lanes = is_software ? SOFTWARE_LANES : GPU_LANES;
        return budget;
    }
    budget.dimensions = UINT32_MAX << 1;
    int64_t work = work_of(executable, budget.dimensions);
    // With rows enough to fill the device, fewer invocations spend less on combining.
    int64_t share = budget.wanted / larger(expr_estimate(executable->rows), 1);
    int most = work / MOST_ROW_SHARE > MOST_INVOCATIONS ? MOST_ROW_INVOCATIONS : MOST_INVOCATIONS;
    budget.wanted = budget.invocations =
        invocations_for(larger(smaller(work, share), work / MOST_ROW_SHARE), most, target);
    int64_t left = target->shared_bytes;
    FOR_EACH (local, executable->locals) {
        int bytes = element_info(loop_storage_type((*local)->type))->bytes;
        left -= round_up(larger(local_elements(*local), 1) * bytes, 16);
    }
    // One stage may fill the exchange's narrow memory, and another its wide one.
    budget.shared_bytes = left / 2;
    return budget;
}

static bool choose_contraction(const Executable *executable, const Target *target,
                               GpuContraction *contraction) {
    const Graph *graph = executable->graph;
    return !has_rows(executable) &&
           gpu_contraction_choose(graph->pool, graph->body.nodes.items[0], target, contraction);
}

static bool choose_attention(const Executable *executable, const Target *target,
                             GpuAttention *attention) {
    const Graph *graph = executable->graph;
    Node *const *stages = graph->body.nodes.items;
    return attention_has_form(executable) &&
           attention_choose(graph->pool, stages[0], stages[1], target, attention);
}

Launch gpu_launch(const Executable *executable, const Target *target) {
    ExprPool *pool = executable->graph->pool;
    GpuContraction contraction;
    if (choose_contraction(executable, target, &contraction)) {
        const Expr *tiles = gpu_contraction_tiles(pool, &contraction);
        return (Launch){tiles, .trips = gpu_contraction_trips(pool, &contraction)};
    }
    GpuAttention attention;
    if (choose_attention(executable, target, &attention)) {
        const Expr *tiles = attention_tiles(pool, &attention);
        return (Launch){tiles, .trips = attention_trips(pool, &attention)};
    }
    TeamBudget budget = budget_of(executable, target);
    Launch launch = {executable->rows, .trips = expr_size(pool, 0)};
    FOR_EACH (stage, executable->graph->body.nodes) {
        Teams teams = teams_choose(pool, *stage, budget);
        const Expr *turns = teams_turns(pool, &teams);
        const Expr *trips = teams_trips(pool, &teams);
        if (has_rows(executable)) {
            trips = expr_multiply(pool, trips, turns);
        } else {
            launch.tiles = turns;
        }
        launch.trips = expr_add(pool, launch.trips, trips);
    }
    return launch;
}

static void schedule_lone_stage(Lowering *lowering, TeamBudget budget) {
    Teams teams =
        teams_choose(lowering->pool, lowering->executable->graph->body.nodes.items[0], budget);
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *tile = gpu_tile(lowering, teams_turns(lowering->pool, &teams));
    teams_emit(lowering, &teams, exchange_start(lowering->kernel), tile, indices);
}

static void schedule_rows(Lowering *lowering, TeamBudget budget) {
    ExprPool *pool = lowering->pool;
    const Executable *executable = lowering->executable;
    FOR_EACH (local, executable->locals) {
        lowering->kernel->memories.items[(*local)->id]->size = local_elements(*local);
    }
    Exchange exchange = exchange_start(lowering->kernel);
    const Expr *row = gpu_tile(lowering, executable->rows);
    FOR_EACH (stage, executable->graph->body.nodes) {
        if (stage != executable->graph->body.nodes.items) {
            gpu_barrier(lowering);
        }
        Teams teams = teams_choose(pool, *stage, budget);
        const Expr *turns = teams_turns(pool, &teams);
        const Expr *indices[MAX_LOOPS] = {row};
        bool unrolls = expr_is_constant(turns) && turns->value <= UNROLLED_TURNS;
        const Expr *turn =
            unrolls ? gpu_unrolled_for(lowering, turns->value) : lower_for(lowering, turns);
        teams_emit(lowering, &teams, exchange, turn, indices);
        if (teams.members > teams.swappers && !expr_is(turns, 1)) {
            gpu_barrier(lowering);
        }
        lower_end(lowering);
    }
}

// Whether a part is a value of another type, or is made from one of those that are `converted`.
static bool comes_from_value(const Expr *part, const ExprList *converted) {
    for (int i = 0; i < part->count; i++) {
        FOR_EACH (each, *converted) {
            if (*each == part->operands[i]) {
                return true;
            }
        }
    }
    return part->op == OP_CONVERT && part->operands[0]->type != ELEMENT_I1;
}

// A position may outgrow every tensor, as that of a long iota does, which is never stored.
// Constants are checked where they are emitted, since a divisor may become a shift. A value that
// becomes a position saturates, whether it was read or computed.
static int64_t farthest_position(const Executable *executable) {
    int64_t farthest = 0;
    FOR_EACH (stage, executable->graph->body.nodes) {
        ExprList parts = node_parts(executable->graph, *stage);
        ExprList converted = {0};
        FOR_EACH (each, parts) {
            const Expr *part = *each;
            if (part->type != ELEMENT_INDEX || part->uses || expr_is_constant(part)) {
                continue;
            }
            if (comes_from_value(part, &converted)) {
                PUSH(executable->graph->arena, &converted, part);
            } else {
                farthest = larger(farthest, larger(part->max, -larger(part->min, -INT64_MAX)));
            }
        }
    }
    return farthest;
}

Kernel *gpu_schedule(const Executable *executable, const Target *target) {
    Lowering lowering = lower_start(executable, target);
    lowering.kernel->farthest_position = farthest_position(executable);
    GpuContraction contraction;
    GpuAttention attention;
    if (choose_contraction(executable, target, &contraction)) {
        product_emit(&lowering, executable->graph->body.nodes.items[0], &contraction);
    } else if (choose_attention(executable, target, &attention)) {
        attention_emit(&lowering, &attention);
    } else {
        TeamBudget budget = budget_of(executable, target);
        lowering.kernel->invocations = budget.invocations;
        (has_rows(executable) ? schedule_rows : schedule_lone_stage)(&lowering, budget);
    }
    loop_finish(lowering.kernel);
    return lowering.kernel;
}
