// Turns a patch's sums into the results of its contraction.
#include "base/integer.h"
#include "compiler/cpu/schedule/patch.h"

enum { UNROLLED_EPILOGUE_COST = 16 };

Bindings patch_final_bindings(const Patch *patch, const Expr **indices, Value sum) {
    Lowering *lowering = patch->lowering;
    const Fold *fold = &patch->plan->stage->folds.items[0];
    const Expr **state = NEW(lowering->kernel->arena, const Expr *);
    *state = lower_wrap(lowering, fold->next->type, sum);
    if (!expr_is(fold->initial, 0)) {
        *state = expr_add(lowering->pool, *state,
                          expr_substitute(lowering->pool, fold->initial, (Bindings){indices}));
    }
    return (Bindings){indices, .states = state};
}

// The bindings for one vector of the stored sums.
static Bindings load_sums(const Patch *patch, const Expr *row, const Expr *column) {
    ExprPool *pool = patch->lowering->pool;
    int lanes = patch->plan->lanes;
    const Expr *offset =
        expr_add(pool, expr_times(pool, row, patch->plan->stage->tile.columns), column);
    Value sum = loop_load(patch->lowering->kernel, patch->sums, patch_sum_address(patch, offset),
                          NULL, lanes);
    return patch_final_bindings(
        patch, patch_indices(patch, expr_add(pool, patch->first_row, row), column, lanes), sum);
}

static void finish_vector(const Patch *patch, const Expr *row, const Expr *column) {
    lower_results(patch->lowering, patch->plan->stage, load_sums(patch, row, column));
}

static ExprList epilogue_parts(ExprPool *pool, const Node *stage) {
    ExprList parts = {0};
    expr_list_parts(pool, stage->values.items, stage->values.count, &parts);
    return parts;
}

int epilogue_cost(ExprPool *pool, const Node *stage) {
    ExprList parts = epilogue_parts(pool, stage);
    return expr_cost(&parts);
}

static void finish_ragged_row(const Patch *patch, const Expr *row) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    const Expr *lanes = expr_size(pool, plan->lanes);
    const Expr *most = expr_size(pool, plan->stage->tile.columns / plan->lanes);
    const Expr *left = expr_subtract(pool, plan->columns, patch->first_column);
    const Expr *whole = expr_minimum(pool, expr_divide(pool, left, lanes), most);
    const Expr *vector = lower_for_range(lowering, expr_size(pool, 0), whole, 1, most);
    finish_vector(patch, row, expr_multiply(pool, vector, lanes));
    lower_end(lowering);
    const Expr *tail = expr_remainder(pool, plan->columns, lanes);
    if (expr_is(tail, 0)) {
        return;
    }
    const Expr *ends_here = expr_less(pool, left, expr_multiply(pool, most, lanes));
    lower_if(lowering, expr_and(pool, ends_here, expr_less(pool, expr_size(pool, 0), tail)));
    lowering->mask = expr_less(pool, expr_counter(pool, OP_LANE, 0, lanes), tail);
    finish_vector(patch, row, expr_multiply(pool, whole, lanes));
    lowering->mask = NULL;
    lower_end(lowering);
}

const Expr *patch_is_whole(const Patch *patch) {
    ExprPool *pool = patch->lowering->pool;
    const Expr *last = expr_plus(pool, patch->first_column, patch->plan->stage->tile.columns - 1);
    return expr_less(pool, last, patch->plan->columns);
}

// Finishes `height` rows by `width` vectors at a time. A row past the last does the last again.
static void finish_whole_panel(const Patch *patch, const Expr *rows, int height, int width) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    Tile tile = plan->stage->tile;
    const Expr *first_row =
        lower_for_range(lowering, expr_size(pool, 0), rows, height, expr_size(pool, tile.rows));
    const Expr *run = lower_for(lowering, expr_size(pool, tile.columns / plan->lanes / width));
    Bindings *points = NEW_ARRAY(lowering->kernel->arena, Bindings, (size_t)height * width);
    for (int i = 0; i < height * width; i++) {
        const Expr *row = expr_plus(pool, first_row, i / width);
        row = i < width ? row : expr_minimum(pool, row, expr_plus(pool, rows, -1));
        const Expr *vector = expr_plus(pool, expr_times(pool, run, width), i % width);
        points[i] = load_sums(patch, row, expr_times(pool, vector, plan->lanes));
    }
    lower_interleaved(lowering, plan->stage, points, height * width);
    tiling_close(lowering, 2);
}

void patch_finish(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    Tile tile = plan->stage->tile;
    const Expr *most = expr_size(pool, tile.rows);
    const Expr *rows =
        expr_minimum(pool, patch->height, expr_subtract(pool, plan->rows, patch->first_row));
    ExprList parts = epilogue_parts(pool, plan->stage);
    int strands = machine_strands(&parts);
    int vectors = tile.columns / plan->lanes;
    int width = expr_cost(&parts) <= UNROLLED_EPILOGUE_COST && strands == 1 ? vectors : strands;
    while (vectors % width != 0) {
        width--;
    }
    int height = (int)larger(smaller(strands / width, tile.rows), 1);
    if (!plan->ragged) {
        finish_whole_panel(patch, rows, height, width);
        return;
    }
    if (strands > 1) {
        lower_if(lowering, patch_is_whole(patch));
        finish_whole_panel(patch, rows, height, width);
        lower_else(lowering);
    }
    finish_ragged_row(patch, lower_for_range(lowering, expr_size(pool, 0), rows, 1, most));
    tiling_close(lowering, 1 + (strands > 1));
}
