// Turns a microtile's sums into the results of its contraction.
#include "compiler/cpu/schedule/microtile.h"

Bindings microtile_final_bindings(const Microtile *microtile, const Expr **indices, Value sum) {
    Lowering *lowering = microtile->lowering;
    const Fold *fold = &microtile->plan->stage->folds.items[0];
    const Expr **state = NEW(lowering->kernel->arena, const Expr *);
    *state = lower_wrap(lowering, fold->next->type, sum);
    if (!expr_is(fold->initial, 0)) {
        *state = expr_add(lowering->pool, *state,
                          expr_substitute(lowering->pool, fold->initial, (Bindings){indices}));
    }
    return (Bindings){indices, .states = state};
}

// The bindings for one vector of the stored sums.
static Bindings load_sums(const Microtile *microtile, const Expr *row, const Expr *column) {
    ExprPool *pool = microtile->lowering->pool;
    int lanes = microtile->plan->lanes;
    const Expr *offset =
        expr_add(pool, expr_times(pool, row, microtile->plan->stage->tile.columns), column);
    Value sum = loop_load(microtile->lowering->kernel, microtile->sums,
                          microtile_sum_address(microtile, offset), NULL, lanes);
    return microtile_final_bindings(
        microtile,
        microtile_indices(microtile, expr_add(pool, microtile->first_row, row), column, lanes),
        sum);
}

static void finish_vector(const Microtile *microtile, const Expr *row, const Expr *column) {
    lower_results(microtile->lowering, microtile->plan->stage, load_sums(microtile, row, column));
}

static void finish_ragged_row(const Microtile *microtile, const Expr *row) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    const Expr *lanes = expr_size(pool, plan->lanes);
    const Expr *most = expr_size(pool, plan->stage->tile.columns / plan->lanes);
    const Expr *left = expr_subtract(pool, plan->columns, microtile->first_column);
    const Expr *whole = expr_minimum(pool, expr_divide(pool, left, lanes), most);
    const Expr *vector = lower_for_range(lowering, expr_size(pool, 0), whole, 1, most);
    finish_vector(microtile, row, expr_multiply(pool, vector, lanes));
    lower_end(lowering);
    const Expr *tail = expr_remainder(pool, plan->columns, lanes);
    if (expr_is(tail, 0)) {
        return;
    }
    const Expr *ends_here = expr_less(pool, left, expr_multiply(pool, most, lanes));
    lower_if(lowering, expr_and(pool, ends_here, expr_less(pool, expr_size(pool, 0), tail)));
    lowering->mask = expr_less(pool, expr_counter(pool, OP_LANE, 0, lanes), tail);
    finish_vector(microtile, row, expr_multiply(pool, whole, lanes));
    lowering->mask = NULL;
    lower_end(lowering);
}

const Expr *microtile_is_whole(const Microtile *microtile) {
    ExprPool *pool = microtile->lowering->pool;
    const Expr *last =
        expr_plus(pool, microtile->first_column, microtile->plan->stage->tile.columns - 1);
    return expr_less(pool, last, microtile->plan->columns);
}

// A row past the last does the last again.
static void finish_whole_panel(const Microtile *microtile, const Expr *rows) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    Tile tile = plan->stage->tile;
    int height = plan->epilogue.rows;
    int width = plan->epilogue.vectors;
    const Expr *first_row =
        lower_for_range(lowering, expr_size(pool, 0), rows, height, expr_size(pool, tile.rows));
    const Expr *run = lower_for(lowering, expr_size(pool, tile.columns / plan->lanes / width));
    Bindings *points = NEW_ARRAY(lowering->kernel->arena, Bindings, (size_t)height * width);
    for (int i = 0; i < height * width; i++) {
        const Expr *row = expr_plus(pool, first_row, i / width);
        row = i < width ? row : expr_minimum(pool, row, expr_plus(pool, rows, -1));
        const Expr *vector = expr_plus(pool, expr_times(pool, run, width), i % width);
        points[i] = load_sums(microtile, row, expr_times(pool, vector, plan->lanes));
    }
    lower_interleaved(lowering, plan->stage, points, height * width);
    tiling_close(lowering, 2);
}

void microtile_finish(const Microtile *microtile) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    Tile tile = plan->stage->tile;
    const Expr *most = expr_size(pool, tile.rows);
    const Expr *rows = expr_minimum(pool, microtile->height,
                                    expr_subtract(pool, plan->rows, microtile->first_row));
    if (!plan->ragged) {
        finish_whole_panel(microtile, rows);
        return;
    }
    if (plan->epilogue.peels) {
        lower_if(lowering, microtile_is_whole(microtile));
        finish_whole_panel(microtile, rows);
        lower_else(lowering);
    }
    finish_ragged_row(microtile, lower_for_range(lowering, expr_size(pool, 0), rows, 1, most));
    tiling_close(lowering, 1 + plan->epilogue.peels);
}
