// Decides among the GPU schedules. A lone stage spreads over many workgroups; several stages run in
// one workgroup for each row, with their locals in shared memory.
#include "base/integer.h"
#include "compiler/gpu/schedule/attention.h"
#include "compiler/gpu/schedule/gemm.h"
#include "compiler/gpu/schedule/packed_gemv.h"
#include "compiler/gpu/schedule/thread_map.h"
#include "compiler/gpu/schedule/window.h"
#include "compiler/loop/arithmetic.h"
#include "compiler/schedule/schedule.h"

enum {
    LEAST_INVOCATIONS = 32,
    ROW_INVOCATIONS = 256, // the most, unless rows are long
    MOST_INVOCATIONS = 1024,
    MOST_ROW_SHARE = 16, // points or steps of one invocation, where more could be had
    UNROLLED_ROUNDS = 4,
    MOST_UNROLLED_ROUNDS = 8,
    MUCH_WORK = 1 << 17, // more than any workgroup takes
};

// A stage, and in a kernel of rows, whether its loop over rounds is unrolled.
typedef struct {
    ThreadMap map;
    bool unrolled;
} StagePlan;

typedef struct {
    int invocations;
    StagePlan *stages;
} ThreadPlan;

static int choose_invocations(int64_t work, int64_t most, const Target *target, Chooser *chooser) {
    int64_t least = larger(LEAST_INVOCATIONS, target->subgroup);
    int guess = 1;
    while (guess < larger(work, least) &&
           guess <= smaller(target->invocations, larger(most, least)) / 2) {
        guess *= 2;
    }
    return (int)choose_power_of_two(chooser, "workgroup", guess, least,
                                    smaller(target->invocations, MOST_INVOCATIONS));
}

// The most points and steps of any stage, along these dimensions.
static int64_t work_of(const Executable *executable, uint32_t dimensions) {
    int64_t most = 1;
    FOR_EACH (stage, executable->graph->body.nodes) {
        Axis axis = axis_of((*stage)->domain, dimensions, NO_DIMENSION);
        int64_t points = expr_estimate(axis_size(executable->graph->pool, &axis));
        most = larger(most, smaller(points, MUCH_WORK) *
                                smaller(shape_estimate((*stage)->steps), MUCH_WORK));
    }
    return most;
}

static bool has_rows(const Executable *executable) {
    return executable->graph->body.nodes.count > 1;
}

static int64_t local_elements(const Tensor *local) {
    return local->shape.dims[0]->max;
}

static Workgroup choose_workgroup(const Executable *executable, const Target *target,
                                  const GpuMachine *machine, Chooser *chooser) {
    ExprPool *pool = executable->graph->pool;
    Workgroup workgroup = {machine,
                           UINT32_MAX,
                           .shared_bytes = target->shared_bytes,
                           .subgroup = target->subgroup,
                           .wanted = machine->invocations,
                           .fold_lanes = machine->fold_lanes};
    if (!has_rows(executable)) {
        const Node *stage = executable->graph->body.nodes.items[0];
        // Half as many leave twice the workgroups to share out a layer's few columns.
        int most = machine->workgroup / (packed_gemv_address(pool, stage) ? 2 : 1);
        most = thread_map_invocations(pool, stage, most, target->shared_bytes);
        workgroup.invocations =
            choose_invocations(work_of(executable, UINT32_MAX), most, target, chooser);
        return workgroup;
    }
    workgroup.dimensions = UINT32_MAX << 1;
    workgroup.fold_lanes = GPU_LANES;
    int64_t left = target->shared_bytes;
    FOR_EACH (local, executable->locals) {
        int bytes = element_info(loop_storage_type((*local)->type))->bytes;
        left -= round_up(larger(local_elements(*local), 1) * bytes, 16);
    }
    // One stage may fill the exchange's narrow memory, and another its wide one.
    workgroup.shared_bytes = left / 2;
    int64_t work = work_of(executable, workgroup.dimensions);
    // With rows enough to fill the device, fewer invocations spend less on combining.
    int64_t share = workgroup.wanted / larger(expr_estimate(executable->rows), 1);
    int most = work / MOST_ROW_SHARE > ROW_INVOCATIONS ? MOST_INVOCATIONS : ROW_INVOCATIONS;
    FOR_EACH (stage, executable->graph->body.nodes) {
        most = thread_map_invocations(pool, *stage, most, workgroup.shared_bytes);
    }
    workgroup.wanted = workgroup.invocations = choose_invocations(
        larger(smaller(work, share), work / MOST_ROW_SHARE), most, target, chooser);
    return workgroup;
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

void gpu_start_kernel(Lowering *lowering, int invocations) {
    lowering->kernel->farthest_position = farthest_position(lowering->executable);
    lowering->kernel->invocations = invocations;
}

static void emit_lone_stage(Lowering *lowering, const Schedule *schedule) {
    const ThreadPlan *plan = schedule->plan;
    gpu_start_kernel(lowering, plan->invocations);
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *tile = gpu_tile(lowering, schedule->launch.tiles);
    thread_map_emit(lowering, &plan->stages[0].map, exchange_start(lowering->kernel), tile,
                    indices);
}

static void emit_rows(Lowering *lowering, const Schedule *schedule) {
    const ThreadPlan *plan = schedule->plan;
    const Executable *executable = lowering->executable;
    gpu_start_kernel(lowering, plan->invocations);
    FOR_EACH (local, executable->locals) {
        lowering->kernel->memories.items[(*local)->id]->size = local_elements(*local);
    }
    Exchange exchange = exchange_start(lowering->kernel);
    const Expr *row = gpu_tile(lowering, schedule->launch.tiles);
    for (int i = 0; i < executable->graph->body.nodes.count; i++) {
        if (i > 0) {
            gpu_barrier(lowering);
        }
        const ThreadMap *map = &plan->stages[i].map;
        const Expr *rounds = thread_map_rounds(lowering->pool, map);
        const Expr *indices[MAX_LOOPS] = {row};
        const Expr *round = plan->stages[i].unrolled ? gpu_unrolled_for(lowering, rounds->value)
                                                     : lower_for(lowering, rounds);
        thread_map_emit(lowering, map, exchange, round, indices);
        if (map->reducers > map->subgroup_reducers && !expr_is(rounds, 1)) {
            gpu_barrier(lowering);
        }
        lower_end(lowering);
    }
}

static Schedule plan_threads(const Executable *executable, const Target *target,
                             const GpuMachine *machine, Chooser *chooser) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    Workgroup workgroup = choose_workgroup(executable, target, machine, chooser);
    ThreadPlan *plan = NEW(graph->arena, ThreadPlan);
    *plan = (ThreadPlan){workgroup.invocations,
                         NEW_ARRAY(graph->arena, StagePlan, graph->body.nodes.count)};
    if (!has_rows(executable)) {
        ThreadMap *map = &plan->stages[0].map;
        *map = thread_map_choose(pool, graph->body.nodes.items[0], workgroup, chooser);
        const Expr *tiles = thread_map_rounds(pool, map);
        return (Schedule){{tiles, .trips = thread_map_trips(pool, map)}, emit_lone_stage, plan};
    }
    const Expr *trips = expr_size(pool, 0);
    for (int i = 0; i < graph->body.nodes.count; i++) {
        StagePlan *stage = &plan->stages[i];
        chooser_enter_stage(chooser, i);
        stage->map = thread_map_choose(pool, graph->body.nodes.items[i], workgroup, chooser);
        const Expr *rounds = thread_map_rounds(pool, &stage->map);
        stage->unrolled = expr_is_constant(rounds) && rounds->value <= MOST_UNROLLED_ROUNDS &&
                          (rounds->value <= 1 ||
                           choose_flag(chooser, "unroll_rounds", rounds->value <= UNROLLED_ROUNDS));
        trips =
            expr_add(pool, trips, expr_multiply(pool, thread_map_trips(pool, &stage->map), rounds));
    }
    return (Schedule){{executable->rows, .trips = trips}, emit_rows, plan};
}

static void emit_gemm(Lowering *lowering, const Schedule *schedule) {
    const GpuContraction *contraction = schedule->plan;
    gpu_start_kernel(lowering, contraction->invocations);
    gemm_emit(lowering, lowering->executable->graph->body.nodes.items[0], contraction);
}

// Whether to take this kind of schedule, and not the general one.
static bool replaces_threads(Chooser *chooser, const char *kind, bool guess) {
    return !choose_option(chooser, "kind", !guess, (Options){(Option[]){{kind}, {"threads"}}, 2});
}

static Schedule plan_by_kind(const Executable *executable, const Target *target, Chooser *chooser) {
    const GpuMachine *machine = gpu_machine_choose(target, chooser);
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    Node *const *stages = graph->body.nodes.items;
    if (stages[0]->kind == NODE_ATTENTION) {
        return gpu_attention_schedule(executable, target, machine, chooser);
    }
    GpuContraction *gemm = NEW(graph->arena, GpuContraction);
    GpuWindow window;
    if (has_rows(executable)) {
        choose_kind(chooser, "rows");
    } else if (gpu_contraction_find(pool, stages[0], target, gemm)) {
        if (replaces_threads(chooser, "gemm", true)) {
            gpu_contraction_choose(pool, gemm, target, machine, chooser);
            const Expr *tiles = gpu_contraction_tiles(pool, gemm);
            return (Schedule){{tiles, .trips = gpu_contraction_trips(pool, gemm)}, emit_gemm, gemm};
        }
    } else if (!gpu_window_find(pool, stages[0], &window)) {
        choose_kind(chooser, "threads");
    } else if (replaces_threads(chooser, "window", gpu_window_gains(&window, machine))) {
        return gpu_window_schedule(pool, window, target, machine, chooser);
    }
    return plan_threads(executable, target, machine, chooser);
}

Schedule gpu_schedule(const Executable *executable, const Target *target, Chooser *chooser) {
    ExprPool *pool = executable->graph->pool;
    Schedule schedule = plan_by_kind(executable, target, chooser);
    schedule.launch.fits =
        expr_less(pool, schedule.launch.trips, expr_size(pool, GPU_MOST_TRIPS + 1));
    if (expr_is(schedule.launch.fits, 0)) {
        chooser_refuse(chooser, "a GPU thread would loop for longer than a driver allows");
    }
    return schedule;
}
