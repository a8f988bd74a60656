// Cuts an executable into tiles for the threads, and gives each stage its schedule.
#include "compiler/schedule/cpu/contraction.h"
#include "compiler/schedule/cpu/nest.h"
#include "compiler/schedule/schedule.h"

// In rough instructions. Less work than the first stays on the calling thread.
enum { PARALLEL_COST = 12000, TILE_COST = 4000 };

typedef struct {
    Contraction contraction; // if its stage is not NULL
    Nest *nests;             // else one for each stage
    Tiling tiling;
    const Expr **local_offsets;
    const Expr *scratch_bytes;
} Schedule;

static Tiling tile_blocks(ExprPool *pool, Shape blocks, double block_cost) {
    bool is_static = expr_is_constant(shape_count(pool, blocks));
    if (is_static && block_cost * (double)shape_estimate(blocks) < PARALLEL_COST) {
        return tiling_whole(blocks);
    }
    return tiling_of(blocks, (int64_t)(TILE_COST / (block_cost + 1)));
}

static void plan_rows(const Executable *executable, const Machine *machine, Schedule *schedule) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    double row_cost = 0;
    for (int i = 0; i < graph->body.nodes.count; i++) {
        Nest *nest = &schedule->nests[i];
        *nest = nest_plan(graph, machine, graph->body.nodes.items[i], 1);
        row_cost += nest->block_cost * (double)shape_estimate(nest->blocks);
    }
    schedule->tiling = tile_blocks(pool, shape_of(graph, 1, &executable->rows), row_cost);
    schedule->local_offsets = NEW_ARRAY(graph->arena, const Expr *, executable->locals.count);
    for (int i = 0; i < executable->locals.count; i++) {
        const Expr *lines = expr_ceil_divide(pool, tensor_bytes(pool, executable->locals.items[i]),
                                             CACHE_LINE_BYTES);
        schedule->local_offsets[i] = schedule->scratch_bytes;
        schedule->scratch_bytes =
            expr_add(pool, schedule->scratch_bytes, expr_times(pool, lines, CACHE_LINE_BYTES));
    }
}

static Schedule plan_schedule(const Executable *executable, const Target *target) {
    Graph *graph = executable->graph;
    const Machine *machine = machine_of(target);
    Node *stage = graph->body.nodes.items[0];
    Schedule schedule = {.nests = NEW_ARRAY(graph->arena, Nest, graph->body.nodes.count),
                         .scratch_bytes = expr_size(graph->pool, 0)};
    if (graph->body.nodes.count > 1) {
        plan_rows(executable, machine, &schedule);
    } else if (stage->tile.rows) {
        Contraction *plan = &schedule.contraction;
        *plan = contraction_plan(graph, machine, stage);
        schedule.tiling = tile_blocks(graph->pool, plan->blocks, plan->block_cost);
        schedule.scratch_bytes = expr_size(graph->pool, plan->scratch_bytes);
    } else {
        schedule.nests[0] = nest_plan(graph, machine, stage, 0);
        schedule.tiling =
            tile_blocks(graph->pool, schedule.nests[0].blocks, schedule.nests[0].block_cost);
    }
    return schedule;
}

Launch cpu_launch(const Executable *executable, const Target *target) {
    Schedule schedule = plan_schedule(executable, target);
    return (Launch){.tiles = tiling_count(executable->graph->pool, &schedule.tiling),
                    .scratch_bytes = schedule.scratch_bytes};
}

static void emit_rows(Lowering *lowering, const Schedule *schedule, const Expr *tile) {
    const Expr *row = NULL;
    int loops = tiling_open(lowering, &schedule->tiling, tile, &row);
    for (int i = 0; i < lowering->executable->graph->body.nodes.count; i++) {
        Tiling whole = tiling_whole(schedule->nests[i].blocks);
        nest_emit(lowering, &schedule->nests[i], &whole, expr_size(lowering->pool, 0), row);
    }
    tiling_close(lowering, loops);
}

Kernel *cpu_schedule(const Executable *executable, const Target *target) {
    Schedule schedule = plan_schedule(executable, target);
    Lowering lowering = lower_start(executable, target);
    Kernel *kernel = lowering.kernel;
    for (int i = 0; i < executable->locals.count; i++) {
        kernel->memories.items[executable->locals.items[i]->id]->offset =
            lower_expr(&lowering, schedule.local_offsets[i]);
    }
    Value first = loop_builtin(kernel, BUILTIN_FIRST_TILE);
    Value end = loop_builtin(kernel, BUILTIN_END_TILE);
    Value counter = loop_for(kernel, first, end, loop_index(kernel, 1));
    const Expr *tile =
        lower_wrap_position(&lowering, counter, tiling_count(lowering.pool, &schedule.tiling));
    if (executable->graph->body.nodes.count > 1) {
        emit_rows(&lowering, &schedule, tile);
    } else if (schedule.contraction.stage) {
        contraction_emit(&lowering, &schedule.contraction, &schedule.tiling, tile);
    } else {
        nest_emit(&lowering, &schedule.nests[0], &schedule.tiling, tile, NULL);
    }
    lower_end(&lowering);
    loop_finish(kernel);
    return kernel;
}
