// Cuts an executable into tiles for the threads, and gives it its schedule.
#include "compiler/cpu/schedule/rows.h"
#include "compiler/schedule/schedule.h"

// In rough instructions. Less work than the first stays on the calling thread.
enum { PARALLEL_COST = 12000, TILE_COST = 4000 };

// One of the three plans is filled in.
typedef struct {
    Rows rows;
    Contraction contraction;
    Nest nest;
    Tiling tiling;
    const Expr *scratch_bytes;
} Schedule;

static Tiling tile_blocks(ExprPool *pool, Shape blocks, double block_cost) {
    bool is_static = expr_is_constant(shape_count(pool, blocks));
    if (is_static && block_cost * (double)shape_estimate(blocks) < PARALLEL_COST) {
        return tiling_whole(blocks);
    }
    return tiling_of(blocks, (int64_t)(TILE_COST / (block_cost + 1)));
}

static Schedule plan_schedule(const Executable *executable, const Target *target) {
    Graph *graph = executable->graph;
    ExprPool *pool = graph->pool;
    const Machine *machine = machine_of(target);
    Node *stage = graph->body.nodes.items[0];
    Schedule schedule = {.scratch_bytes = expr_size(pool, 0)};
    if (graph->body.nodes.count > 1) {
        schedule.rows = rows_plan(executable, machine);
        schedule.tiling = tile_blocks(pool, schedule.rows.blocks, schedule.rows.block_cost);
        schedule.scratch_bytes = schedule.rows.scratch_bytes;
    } else if (stage->tile.rows) {
        schedule.contraction = contraction_plan(graph, machine, stage, true);
        schedule.tiling =
            tile_blocks(pool, schedule.contraction.blocks, schedule.contraction.block_cost);
        schedule.scratch_bytes = expr_size(pool, schedule.contraction.scratch_bytes);
    } else {
        schedule.nest = nest_plan(graph, machine, stage);
        schedule.tiling = tile_blocks(pool, schedule.nest.blocks, schedule.nest.block_cost);
    }
    return schedule;
}

// Its one tile is all of the loop.
static Kernel *schedule_loop(const Executable *executable, const Target *target) {
    Graph *graph = executable->graph;
    Lowering lowering = lower_start(executable, target);
    const Expr *turn = lower_for(&lowering, executable->repeat.turns);
    if (executable->repeat.counter->op == OP_SYMBOL) {
        lower_define(&lowering, executable->repeat.counter, turn);
    }
    lower_if(&lowering, executable->repeat.proceeds);
    FOR_EACH (stage, graph->body.nodes) {
        Nest nest = nest_plan(graph, machine_of(target), *stage);
        Tiling whole = tiling_whole(nest.blocks);
        nest_emit(&lowering, &nest, &whole, expr_size(graph->pool, 0));
        lower_forget(&lowering);
    }
    tiling_close(&lowering, 2);
    loop_finish(lowering.kernel);
    return lowering.kernel;
}

Launch cpu_launch(const Executable *executable, const Target *target) {
    ExprPool *pool = executable->graph->pool;
    if (executable->repeat.turns) {
        return (Launch){expr_size(pool, 1), .scratch_bytes = expr_size(pool, 0)};
    }
    Schedule schedule = plan_schedule(executable, target);
    return (Launch){.tiles = tiling_count(pool, &schedule.tiling),
                    .scratch_bytes = schedule.scratch_bytes};
}

Kernel *cpu_schedule(const Executable *executable, const Target *target) {
    if (executable->repeat.turns) {
        return schedule_loop(executable, target);
    }
    Schedule schedule = plan_schedule(executable, target);
    Lowering lowering = lower_start(executable, target);
    Kernel *kernel = lowering.kernel;
    Value first = loop_builtin(kernel, BUILTIN_FIRST_TILE);
    Value end = loop_builtin(kernel, BUILTIN_END_TILE);
    Value counter = loop_for(kernel, first, end, loop_index(kernel, 1));
    const Expr *tile =
        lower_wrap_position(&lowering, counter, tiling_count(lowering.pool, &schedule.tiling));
    if (schedule.rows.stages) {
        const Expr *position[2];
        int loops = tiling_open(&lowering, &schedule.tiling, tile, position);
        rows_emit(&lowering, &schedule.rows, position);
        tiling_close(&lowering, loops);
    } else if (schedule.contraction.stage) {
        contraction_emit(&lowering, &schedule.contraction, &schedule.tiling, tile,
                         expr_size(lowering.pool, 0));
    } else {
        nest_emit(&lowering, &schedule.nest, &schedule.tiling, tile);
    }
    lower_end(&lowering);
    loop_finish(kernel);
    return kernel;
}
