#include "compiler/cpu/schedule/microtile.h"

#include "base/integer.h"
#include "compiler/graph/polynomial.h"

static Shape row_shape(const Contraction *plan) {
    Shape domain = plan->stage->domain;
    return (Shape){domain.rank - 1 - plan->first_row, domain.dims + plan->first_row};
}

// Whether a row's position takes divisions by a dynamic size, which cost as much as a short sum.
static bool has_dynamic_lines(ExprPool *pool, Shape rows) {
    return rows.rank > 1 &&
           !expr_is_constant(shape_count(pool, (Shape){rows.rank - 1, rows.dims + 1}));
}

static const Expr *as_position(Lowering *lowering, const Expr *index, const Expr *extent) {
    return lower_wrap_position(lowering, lower_expr(lowering, index), extent);
}

const Expr **microtile_row_position(const Microtile *microtile, int number,
                                    const Expr *const *before) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Expr *count = microtile->plan->rows;
    Shape rows = row_shape(microtile->plan);
    const Expr *row = expr_plus(pool, microtile->first_row, number);
    if (!has_dynamic_lines(pool, rows)) {
        row = expr_is_constant(count) ? row : expr_minimum(pool, row, expr_plus(pool, count, -1));
        return shape_position(pool, rows, row);
    }
    if (number == 0) {
        return shape_position(pool, rows, as_position(lowering, row, count));
    }
    const Expr **position = NEW_ARRAY(expr_pool_arena(pool), const Expr *, rows.rank);
    const Expr *zero = expr_size(pool, 0);
    const Expr *carries = expr_less(pool, row, count);
    for (int i = rows.rank - 1; i >= 0; i--) {
        const Expr *index = expr_select(pool, carries, expr_plus(pool, before[i], 1), before[i]);
        carries = i ? expr_binary(pool, OP_EQUAL, index, rows.dims[i]) : expr_boolean(pool, false);
        position[i] = as_position(lowering, expr_select(pool, carries, zero, index), rows.dims[i]);
    }
    return position;
}

const Expr **microtile_indices(const Microtile *microtile, const Expr *row, const Expr *column,
                               int lanes) {
    Lowering *lowering = microtile->lowering;
    Shape rows = row_shape(microtile->plan);
    return microtile_indices_at(microtile, shape_position(lowering->pool, rows, row), column,
                                lanes);
}

const Expr **microtile_indices_at(const Microtile *microtile, const Expr *const *position,
                                  const Expr *column, int lanes) {
    const Contraction *plan = microtile->plan;
    Shape domain = plan->stage->domain;
    ExprPool *pool = microtile->lowering->pool;
    const Expr **indices = NEW_ARRAY(expr_pool_arena(pool), const Expr *, domain.rank);
    for (int i = 0; i < domain.rank - 1; i++) {
        indices[i] = i < plan->first_row ? microtile->batch[i] : position[i - plan->first_row];
    }
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    indices[domain.rank - 1] =
        expr_add(pool, expr_add(pool, microtile->first_column, column), lane);
    return indices;
}

const Expr *microtile_address(ExprPool *pool, const Contraction *plan, const Expr *load,
                              const Expr **indices, const Expr **steps) {
    const Expr *all[MAX_LOOPS];
    for (int i = 0; i < plan->stage->steps.rank; i++) {
        all[i] = i < plan->steps.shape.rank ? steps[i] : expr_size(pool, 0);
    }
    return expr_substitute(pool, load->operands[0], (Bindings){indices, all});
}

Value microtile_narrow_address(const Microtile *microtile, const Expr *load, const Expr **indices,
                               const Expr **steps) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, microtile->plan->lanes));
    const Expr *address = microtile_address(pool, microtile->plan, load, indices, steps);
    return lower_expr(lowering, expr_replace(pool, address, lane, expr_size(pool, 0)));
}

Value microtile_load_narrow(const Microtile *microtile, const Expr *load, const Expr **indices,
                            const Expr **steps, int points) {
    Lowering *lowering = microtile->lowering;
    Value first = microtile_narrow_address(microtile, load, indices, steps);
    int depth = microtile->plan->stage->tile.depth;
    Value loaded = loop_load(lowering->kernel, lowering->kernel->memories.items[load->tensor->id],
                             first, NULL, points * depth);
    bool widens = depth == 2 && !element_is_float(load->type);
    return widens ? loop_convert(lowering->kernel, ELEMENT_I16, loaded) : loaded;
}

Value microtile_sum_address(const Microtile *microtile, const Expr *offset) {
    ExprPool *pool = microtile->lowering->pool;
    Tile tile = microtile->plan->stage->tile;
    int64_t tile_sums = expr_is(microtile->k_blocks, 1) ? 0 : (int64_t)tile.rows * tile.columns;
    return lower_expr(microtile->lowering,
                      expr_add(pool, expr_times(pool, microtile->place, tile_sums), offset));
}

// The elements of a panel that one step takes.
static int64_t step_elements(const Node *stage) {
    return (int64_t)stage->tile.columns * larger(stage->tile.depth, 1);
}

static const Expr *panel_address(const Microtile *microtile, int64_t column, const Expr **steps) {
    ExprPool *pool = microtile->lowering->pool;
    const Expr **indices =
        microtile_indices(microtile, microtile->first_row, expr_size(pool, 0), 1);
    indices[microtile->plan->stage->domain.rank - 1] =
        expr_plus(pool, microtile->first_column, column);
    return microtile_address(pool, microtile->plan, microtile->plan->prefetched, indices, steps);
}

static void prefetch_lines(const Microtile *microtile, const Expr *address, int64_t elements,
                           int level) {
    Lowering *lowering = microtile->lowering;
    const Tensor *tensor = microtile->plan->prefetched->tensor;
    for (int64_t i = 0; i < elements; i += CACHE_LINE_BYTES / element_info(tensor->type)->bytes) {
        loop_prefetch(lowering->kernel, lowering->kernel->memories.items[tensor->id],
                      lower_expr(lowering, expr_plus(lowering->pool, address, i)), level);
    }
}

void microtile_prefetch_stream(const Microtile *microtile, const Expr **steps) {
    ExprPool *pool = microtile->lowering->pool;
    const Node *stage = microtile->plan->stage;
    const Expr *load = microtile->plan->prefetched;
    int last = microtile->plan->steps.shape.rank - 1;
    const Expr *stride = polynomial_stride(
        pool, load->operands[0], expr_counter(pool, OP_STEP, last, stage->steps.dims[last]));
    if (stride && !(load->operands[0]->uses & USES_TENSOR) && expr_is_size(stride)) {
        const Expr *ahead =
            load->tensor->padded
                ? expr_size(pool, microtile->plan->prefetch_bytes / element_info(load->type)->bytes)
                : expr_times(pool, stride, microtile->plan->prefetch_bytes / CACHE_LINE_BYTES);
        // Column by column, since a tile may take several panels.
        int64_t line = CACHE_LINE_BYTES / element_info(load->type)->bytes;
        for (int64_t i = 0; i < step_elements(stage); i += line) {
            const Expr *address = panel_address(microtile, i / larger(stage->tile.depth, 1), steps);
            prefetch_lines(microtile, expr_add(pool, address, ahead), line, 1);
        }
    }
}

void microtile_prefetch_next_block(const Microtile *microtile, const Expr **steps) {
    const Contraction *plan = microtile->plan;
    const Node *stage = plan->stage;
    ExprPool *pool = microtile->lowering->pool;
    const Expr **start = tiling_start(pool, &plan->steps, microtile->k_block);
    const Expr *block_steps = expr_size(pool, tiling_points(&plan->steps));
    const Expr *step = expr_subtract(pool, shape_address(pool, plan->steps.shape, steps),
                                     shape_address(pool, plan->steps.shape, start));
    step = expr_add(pool, step, expr_multiply(pool, microtile->place, block_steps));
    const Expr *tiles = expr_minimum(pool, plan->row_tiles, expr_size(pool, plan->group));
    const Expr *stride = expr_divide(pool, expr_plus(pool, tiles, step_elements(stage) - 1), tiles);
    // With dynamic rows, as many prefetches as two tiles would need.
    int64_t most = ceil_divide(step_elements(stage), expr_is_constant(tiles) ? tiles->value : 2);
    stride = expr_minimum(pool, stride, expr_size(pool, most));
    const Expr *next = expr_add(pool, panel_address(microtile, 0, start),
                                expr_times(pool, block_steps, step_elements(stage)));
    next = expr_add(pool, next, expr_multiply(pool, step, stride));
    prefetch_lines(microtile, next, most, 2);
}
