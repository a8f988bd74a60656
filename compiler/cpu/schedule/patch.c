#include "compiler/cpu/schedule/patch.h"

#include "base/integer.h"
#include "compiler/graph/polynomial.h"

enum { STREAM_AHEAD_STEPS = 16, STREAM_AHEAD_BYTES = 1024 };

const Expr **patch_indices(const Patch *patch, const Expr *row, const Expr *column, int lanes) {
    const Contraction *plan = patch->plan;
    Shape domain = plan->stage->domain;
    ExprPool *pool = patch->lowering->pool;
    const Expr **indices = NEW_ARRAY(expr_pool_arena(pool), const Expr *, domain.rank);
    Shape rows = {domain.rank - 1 - plan->first_row, domain.dims + plan->first_row};
    const Expr **position = shape_position(pool, rows, row);
    for (int i = 0; i < domain.rank - 1; i++) {
        indices[i] = i < plan->first_row ? patch->batch[i] : position[i - plan->first_row];
    }
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    indices[domain.rank - 1] = expr_add(pool, expr_add(pool, patch->first_column, column), lane);
    return indices;
}

const Expr *patch_address(ExprPool *pool, const Contraction *plan, const Expr *load,
                          const Expr **indices, const Expr **steps) {
    const Expr *all[MAX_LOOPS];
    for (int i = 0; i < plan->stage->steps.rank; i++) {
        all[i] = i < plan->steps.shape.rank ? steps[i] : expr_size(pool, 0);
    }
    return expr_substitute(pool, load->operands[0], (Bindings){indices, all});
}

Value patch_sum_address(const Patch *patch, const Expr *offset) {
    ExprPool *pool = patch->lowering->pool;
    Tile tile = patch->plan->stage->tile;
    int64_t tile_sums = expr_is(patch->parts, 1) ? 0 : (int64_t)tile.rows * tile.columns;
    return lower_expr(patch->lowering,
                      expr_add(pool, expr_times(pool, patch->place, tile_sums), offset));
}

// The elements of a panel that one step takes.
static int64_t step_elements(const Node *stage) {
    return (int64_t)stage->tile.columns * larger(stage->tile.depth, 1);
}

static const Expr *panel_address(const Patch *patch, const Expr **steps) {
    ExprPool *pool = patch->lowering->pool;
    const Expr **indices = patch_indices(patch, patch->first_row, expr_size(pool, 0), 1);
    indices[patch->plan->stage->domain.rank - 1] = patch->first_column;
    return patch_address(pool, patch->plan, patch->plan->prefetched, indices, steps);
}

static void prefetch_lines(const Patch *patch, const Expr *address, int64_t elements, int level) {
    Lowering *lowering = patch->lowering;
    const Tensor *tensor = patch->plan->prefetched->tensor;
    for (int64_t i = 0; i < elements; i += CACHE_LINE_BYTES / element_info(tensor->type)->bytes) {
        loop_prefetch(lowering->kernel, lowering->kernel->memories.items[tensor->id],
                      lower_expr(lowering, expr_plus(lowering->pool, address, i)), level);
    }
}

void patch_prefetch_stream(const Patch *patch, const Expr **steps) {
    ExprPool *pool = patch->lowering->pool;
    const Node *stage = patch->plan->stage;
    const Expr *load = patch->plan->prefetched;
    int last = patch->plan->steps.shape.rank - 1;
    const Expr *stride = polynomial_stride(
        pool, load->operands[0], expr_counter(pool, OP_STEP, last, stage->steps.dims[last]));
    if (stride && !(load->operands[0]->uses & USES_TENSOR) && expr_is_size(stride)) {
        const Expr *ahead =
            load->tensor->padded
                ? expr_size(pool, STREAM_AHEAD_BYTES / element_info(load->type)->bytes)
                : expr_times(pool, stride, STREAM_AHEAD_STEPS);
        prefetch_lines(patch, expr_add(pool, panel_address(patch, steps), ahead),
                       step_elements(stage), 1);
    }
}

void patch_prefetch_next_part(const Patch *patch, const Expr **steps) {
    const Contraction *plan = patch->plan;
    const Node *stage = plan->stage;
    ExprPool *pool = patch->lowering->pool;
    const Expr **start = tiling_start(pool, &plan->steps, patch->part);
    const Expr *part_steps = expr_size(pool, tiling_points(&plan->steps));
    const Expr *step = expr_subtract(pool, shape_address(pool, plan->steps.shape, steps),
                                     shape_address(pool, plan->steps.shape, start));
    step = expr_add(pool, step, expr_multiply(pool, patch->place, part_steps));
    const Expr *tiles = expr_minimum(pool, plan->row_tiles, expr_size(pool, plan->group));
    const Expr *stride = expr_divide(pool, expr_plus(pool, tiles, step_elements(stage) - 1), tiles);
    // With dynamic rows, as many prefetches as two tiles would need.
    int64_t most = ceil_divide(step_elements(stage), expr_is_constant(tiles) ? tiles->value : 2);
    stride = expr_minimum(pool, stride, expr_size(pool, most));
    const Expr *next = expr_add(pool, panel_address(patch, start),
                                expr_times(pool, part_steps, step_elements(stage)));
    next = expr_add(pool, next, expr_multiply(pool, step, stride));
    prefetch_lines(patch, next, most, 2);
}
