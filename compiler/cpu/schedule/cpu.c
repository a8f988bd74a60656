// Plans an executable by its kind, and cuts it into tiles for the threads.
#include "base/integer.h"
#include "compiler/cpu/schedule/attention.h"
#include "compiler/cpu/schedule/concatenation.h"
#include "compiler/cpu/schedule/rows.h"
#include "compiler/cpu/schedule/whole_loop.h"
#include "compiler/schedule/schedule.h"

// One of the three plans is filled in.
typedef struct {
    Rows rows;
    Contraction contraction;
    Nest nest;
    Tiling tiling;
} CpuPlan;

static Tiling choose_tiling(ExprPool *pool, const Machine *machine, Shape blocks, double block_cost,
                            int64_t least_blocks, Chooser *chooser) {
    bool is_small = expr_is_constant(shape_count(pool, blocks)) &&
                    block_cost * (double)shape_estimate(blocks) < machine->parallel_cost;
    Tiling guess = is_small
                       ? tiling_whole(blocks)
                       : tiling_of(blocks, larger((int64_t)(machine->task_cost / (block_cost + 1)),
                                                  least_blocks));
    return tiling_choose(pool, chooser, "task_blocks", guess, INT32_MAX);
}

// Opens the loop over the tiles that one call of the kernel takes.
static const Expr *open_tiles(Lowering *lowering, const Schedule *schedule) {
    Kernel *kernel = lowering->kernel;
    Value first = loop_builtin(kernel, BUILTIN_FIRST_TILE);
    Value end = loop_builtin(kernel, BUILTIN_END_TILE);
    Value counter = loop_for(kernel, first, end, loop_index(kernel, 1));
    return lower_wrap_position(lowering, counter, schedule->launch.tiles);
}

static void emit_tiles(Lowering *lowering, const Schedule *schedule) {
    const CpuPlan *plan = schedule->plan;
    const Expr *tile = open_tiles(lowering, schedule);
    if (plan->rows.stages) {
        const Expr *position[2];
        int loops = tiling_open(lowering, &plan->tiling, tile, position);
        rows_emit(lowering, &plan->rows, position);
        tiling_close(lowering, loops);
    } else if (plan->contraction.stage) {
        contraction_emit(lowering, &plan->contraction, &plan->tiling, tile,
                         expr_size(lowering->pool, 0));
    } else {
        nest_emit(lowering, &plan->nest, &plan->tiling, tile);
    }
    lower_end(lowering);
}

typedef LIST(CpuPlan) CpuPlans;

// The tiles of each operand follow those of the one before.
static void emit_concatenation(Lowering *lowering, const Schedule *schedule) {
    ExprPool *pool = lowering->pool;
    const CpuPlans *plans = schedule->plan;
    const Expr *tile = open_tiles(lowering, schedule);
    FOR_EACH (plan, *plans) {
        const Expr *count = tiling_count(pool, &plan->tiling);
        lower_if(lowering, expr_within(pool, tile, count));
        const Expr *own = lower_wrap_position(lowering, lower_expr(lowering, tile), count);
        nest_emit(lowering, &plan->nest, &plan->tiling, own);
        lower_end(lowering);
        tile = expr_subtract(pool, tile, count);
    }
    lower_end(lowering);
}

static Schedule plan_concatenation(Graph *graph, const Machine *machine, NodeList maps,
                                   Chooser *chooser) {
    ExprPool *pool = graph->pool;
    CpuPlans *plans = NEW(graph->arena, CpuPlans);
    Launch launch = {expr_size(pool, 0), .scratch_bytes = expr_size(pool, 0)};
    choose_kind(chooser, "concatenation");
    for (int i = 0; i < maps.count; i++) {
        chooser_enter_stage(chooser, i);
        CpuPlan plan = {.nest = nest_plan(graph, machine, maps.items[i], chooser)};
        plan.tiling =
            choose_tiling(pool, machine, plan.nest.blocks, plan.nest.block_cost, 1, chooser);
        launch.tiles = expr_add(pool, launch.tiles, tiling_count(pool, &plan.tiling));
        PUSH(graph->arena, plans, plan);
    }
    return (Schedule){launch, emit_concatenation, plans};
}

Schedule cpu_schedule(const Executable *executable, const Target *target, Chooser *chooser) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    const Machine *machine = machine_of(target);
    if (executable->controls.count) {
        return whole_loop_schedule(graph, machine, chooser);
    }
    Node *stage = graph->body.nodes.items[0];
    NodeList maps =
        graph->body.nodes.count == 1 ? concatenation_split(graph, stage) : (NodeList){0};
    if (maps.count) {
        return plan_concatenation(graph, machine, maps, chooser);
    }
    if (stage->kind == NODE_ATTENTION) {
        return cpu_attention_schedule(executable, machine, chooser);
    }
    CpuPlan *plan = NEW(graph->arena, CpuPlan);
    Launch launch = {.scratch_bytes = expr_size(pool, 0)};
    if (graph->body.nodes.count > 1) {
        choose_kind(chooser, "rows");
        plan->rows = rows_plan(executable, machine, chooser);
        plan->tiling =
            choose_tiling(pool, machine, plan->rows.blocks, plan->rows.block_cost, 1, chooser);
        launch.scratch_bytes = plan->rows.scratch_bytes;
    } else if (stage->tile.rows) {
        choose_kind(chooser, "gemm");
        plan->contraction = contraction_plan(graph, machine, stage, true, chooser);
        plan->tiling =
            choose_tiling(pool, machine, plan->contraction.blocks, plan->contraction.block_cost,
                          plan->contraction.least_task_blocks, chooser);
        launch.scratch_bytes = expr_size(pool, plan->contraction.scratch_bytes);
    } else {
        choose_kind(chooser, "nest");
        plan->nest = nest_plan(graph, machine, stage, chooser);
        plan->tiling =
            choose_tiling(pool, machine, plan->nest.blocks, plan->nest.block_cost, 1, chooser);
    }
    launch.tiles = tiling_count(pool, &plan->tiling);
    return (Schedule){launch, emit_tiles, plan};
}
