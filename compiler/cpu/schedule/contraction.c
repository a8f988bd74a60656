#include "compiler/cpu/schedule/contraction.h"

#include "base/integer.h"
#include "compiler/cpu/schedule/centered_bytes.h"
#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/left_block.h"
#include "compiler/cpu/schedule/microtile.h"
#include "compiler/cpu/schedule/paired_bytes.h"
#include "compiler/cpu/schedule/quantized.h"

static Value load_narrow_row(const Microtile *microtile, const Points *points, int row,
                             const Expr **steps) {
    const Node *stage = microtile->plan->stage;
    const Expr *left = stage->folds.items[0].item->operands[0]->operands[0];
    int first = row * (stage->tile.columns / microtile->plan->lanes);
    return microtile->left
               ? left_block_load(microtile, row, steps[0])
               : microtile_load_narrow(microtile, left, points->items[first].indices, steps, 1);
}

static void multiply_in_pairs(const Microtile *microtile, const Points *points,
                              const Expr **steps) {
    int height = points->count * microtile->plan->lanes / microtile->plan->stage->tile.columns;
    Value *rows = NEW_ARRAY(microtile->lowering->kernel->arena, Value, height);
    for (int row = 0; row < height; row++) {
        rows[row] = load_narrow_row(microtile, points, row, steps);
    }
    paired_multiply(microtile, points, steps, rows);
}

static void multiply_narrow(const Microtile *microtile, const Points *points, const Expr **steps) {
    Kernel *kernel = microtile->lowering->kernel;
    const Node *stage = microtile->plan->stage;
    const Expr *left = stage->folds.items[0].item->operands[0]->operands[0];
    int lanes = microtile->plan->lanes;
    int vectors = stage->tile.columns / lanes;
    Value *columns = NEW_ARRAY(kernel->arena, Value, vectors);
    Value row = NULL;
    for (int i = 0; i < points->count; i++) {
        const Point *point = &points->items[i];
        if (i % vectors == 0) {
            row = load_narrow_row(microtile, points, i / vectors, steps);
        }
        if (i < vectors) {
            columns[i] = microtile_load_narrow(microtile, contraction_right_load(stage),
                                               point->indices, steps, lanes);
        }
        Value sum = loop_get(kernel, point->states[0]);
        // The loop IR holds 16-bit floats as integers.
        bool has_floats = element_is_float(left->type);
        const MatrixInstruction *instruction =
            matrix_instruction_find(&kernel->target, has_floats ? left->type : row->type,
                                    has_floats ? left->type : columns[0]->type, sum->type);
        loop_set(kernel, point->states[0],
                 loop_dot(kernel, instruction, row, columns[i % vectors], sum));
    }
}

static Points start_sums(const Microtile *microtile, int rows) {
    Lowering *lowering = microtile->lowering;
    const Contraction *plan = microtile->plan;
    ExprPool *pool = lowering->pool;
    // The epilogue does not add an initial value of +0, so the sums start from it, and not from -0.
    bool from_identity = !expr_is(plan->stage->folds.items[0].initial, 0);
    Points points = {0};
    const Expr **position = NULL;
    for (int i = 0; i < rows; i++) {
        position = microtile_row_position(microtile, i, position);
        for (int column = 0; column < plan->stage->tile.columns; column += plan->lanes) {
            Point point = {
                microtile_indices_at(microtile, position, expr_size(pool, column), plan->lanes)};
            points_add(lowering, plan->stage, &points, point, plan->lanes, from_identity);
        }
    }
    return points;
}

static void take_step(const Microtile *microtile, const Points *points, const Expr **steps) {
    if (microtile->words) {
        centered_multiply(microtile, points, steps[0]);
    } else if (is_paired_tile(microtile->plan->stage)) {
        multiply_in_pairs(microtile, points, steps);
    } else if (microtile->plan->stage->tile.depth) {
        multiply_narrow(microtile, points, steps);
    } else {
        points_step(microtile->lowering, microtile->plan->stage, points, steps);
    }
}

static void sweep_block(const Microtile *microtile, const Points *points) {
    const Contraction *plan = microtile->plan;
    const Expr *steps[MAX_LOOPS];
    int loops = tiling_open(microtile->lowering, &plan->steps, microtile->k_block, steps);
    if (plan->prefetched) {
        (plan->group == 1 ? microtile_prefetch_stream : microtile_prefetch_next_block)(microtile,
                                                                                       steps);
    }
    take_step(microtile, points, steps);
    tiling_close(microtile->lowering, loops);
}

// A GEMV, as in each call that decodes a token. It reads its block in several streams.
static void sweep_streams(const Microtile *microtile, const Points *points) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    Points sums[MAX_STREAMS] = {*points};
    for (int i = 1; i < plan->gemv_streams; i++) {
        sums[i] = start_sums(microtile, 1);
    }
    Tiling stream = plan->steps;
    stream.shape = shape_of(lowering->executable->graph, stream.shape.rank, stream.shape.dims);
    int64_t whole = stream.split == 0 ? stream.length : stream.shape.dims[0]->value;
    int64_t length = whole / plan->gemv_streams;
    stream.shape.dims[0] = expr_size(pool, length);
    stream.split = -1;
    const Expr *steps[MAX_LOOPS];
    int loops = tiling_open(lowering, &stream, expr_size(pool, 0), steps);
    steps[0] = expr_add(pool, steps[0], tiling_start(pool, &plan->steps, microtile->k_block)[0]);
    for (int i = 0; i < plan->gemv_streams; i++) {
        microtile_prefetch_stream(microtile, steps);
        take_step(microtile, &sums[i], steps);
        steps[0] = expr_plus(pool, steps[0], length);
    }
    tiling_close(lowering, loops);
    for (int i = 1; i < plan->gemv_streams; i++) {
        for (int j = 0; j < sums[0].count; j++) {
            Value total = sums[0].items[j].states[0];
            Value before = loop_get(lowering->kernel, total);
            Value added = loop_get(lowering->kernel, sums[i].items[j].states[0]);
            loop_set(lowering->kernel, total,
                     fold_combine(lowering, plan->stage, 0, before, added));
        }
    }
}

// Adds the products of one block of the steps to the sums of `points`.
typedef void BlockSweep(const Microtile *microtile, const Points *points);

static void sweep_centered(const Microtile *microtile, const Points *points, BlockSweep *sweep) {
    // A lone tile takes its outliers last, when its panel has streamed into the cache.
    bool is_alone = microtile->plan->group == 1;
    if (!is_alone) {
        centered_complete(microtile, points);
    }
    Microtile wide = *microtile;
    wide.is_wide = true;
    lower_if(microtile->lowering, centered_is_wide(microtile));
    sweep(&wide, points);
    lower_else(microtile->lowering);
    sweep(microtile, points);
    lower_end(microtile->lowering);
    if (is_alone) {
        centered_multiply_outliers(microtile);
        centered_complete(microtile, points);
    }
}

static Points multiply(const Microtile *microtile, int rows, BlockSweep *sweep) {
    Points points = start_sums(microtile, rows);
    if (is_quantized_tile(microtile->plan->stage)) {
        quantized_multiply(microtile, &points);
    } else if (microtile->words) {
        sweep_centered(microtile, &points, sweep);
    } else if (is_paired_tile(microtile->plan->stage)) {
        paired_transpose(microtile, &points);
        sweep(microtile, &points);
        paired_transpose(microtile, &points);
    } else {
        sweep(microtile, &points);
    }
    return points;
}

static void store_sums(const Microtile *microtile, const Points *points, bool adding) {
    Kernel *kernel = microtile->lowering->kernel;
    int lanes = microtile->plan->lanes;
    for (int64_t i = 0; i < points->count; i++) {
        Value address =
            microtile_sum_address(microtile, expr_size(microtile->lowering->pool, i * lanes));
        Value sum = loop_get(kernel, points->items[i].states[0]);
        if (adding) {
            sum = fold_combine(microtile->lowering, microtile->plan->stage, 0, sum,
                               loop_load(kernel, microtile->sums, address, NULL, lanes));
        }
        loop_store(kernel, microtile->sums, address, NULL, sum);
    }
}

static void emit_direct_microtile(const Microtile *microtile) {
    Lowering *lowering = microtile->lowering;
    const Contraction *plan = microtile->plan;
    Points points = multiply(microtile, plan->stage->tile.rows, sweep_block);
    if (plan->ragged) {
        lower_if(lowering, microtile_is_whole(microtile));
    }
    int together = plan->epilogue.together;
    for (int first = 0; first < points.count; first += together) {
        Bindings bindings[MAX_INTERLEAVE];
        int count = (int)smaller(together, points.count - first);
        for (int i = 0; i < count; i++) {
            const Point *point = &points.items[first + i];
            Value sum = loop_get(lowering->kernel, point->states[0]);
            bindings[i] = microtile_final_bindings(microtile, point->indices, sum);
        }
        lower_interleaved(lowering, plan->stage, bindings, count);
    }
    if (plan->ragged) {
        lower_else(lowering);
        store_sums(microtile, &points, false);
        microtile_finish(microtile);
        lower_end(lowering);
    }
}

static void add_to_sums(const Microtile *microtile, Points points) {
    Lowering *lowering = microtile->lowering;
    if (expr_is(microtile->k_blocks, 1)) {
        store_sums(microtile, &points, false);
        return;
    }
    lower_if(lowering, expr_less(lowering->pool, expr_size(lowering->pool, 0), microtile->k_block));
    store_sums(microtile, &points, true);
    lower_else(lowering);
    store_sums(microtile, &points, false);
    lower_end(lowering);
}

static void emit_microtile(const Microtile *microtile) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    if (microtile->plan->epilogue.direct) {
        emit_direct_microtile(microtile);
        return;
    }
    int rows = microtile->plan->stage->tile.rows;
    int branches = 0;
    if (microtile->plan->gemv_streams) {
        lower_if(lowering, expr_less(pool, microtile->plan->rows, expr_size(pool, 2)));
        add_to_sums(microtile, multiply(microtile, 1, sweep_streams));
        lower_else(lowering);
        branches++;
    }
    if (!expr_is_constant(microtile->height)) {
        lower_if(lowering, expr_less(pool, microtile->height, expr_size(pool, rows)));
        add_to_sums(microtile, multiply(microtile, rows - 1, sweep_block));
        lower_else(lowering);
        branches++;
    }
    add_to_sums(microtile, multiply(microtile, rows, sweep_block));
    tiling_close(lowering, branches);
    if (expr_is(microtile->k_blocks, 1)) {
        microtile_finish(microtile);
        return;
    }
    lower_if(lowering,
             expr_less(pool, expr_plus(pool, microtile->k_blocks, -2), microtile->k_block));
    microtile_finish(microtile);
    lower_end(lowering);
}

static void place_rows(Microtile *microtile, const Expr *row_tile) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    int rows = plan->stage->tile.rows;
    microtile->height = expr_size(pool, rows);
    microtile->first_row = expr_times(pool, row_tile, rows);
    if (plan->tall_tiles) {
        const Expr *is_tall = expr_less(pool, row_tile, plan->tall_tiles);
        microtile->height =
            expr_select(pool, is_tall, microtile->height, expr_size(pool, rows - 1));
        const Expr *first = expr_add(pool, expr_times(pool, row_tile, rows - 1),
                                     expr_minimum(pool, row_tile, plan->tall_tiles));
        microtile->first_row =
            lower_wrap_position(lowering, lower_expr(lowering, first), plan->rows);
    } else if (expr_is_constant(plan->rows)) {
        // The last tile steps back over its neighbour, whose results it writes again.
        microtile->first_row =
            expr_minimum(pool, microtile->first_row, expr_plus(pool, plan->rows, -rows));
    }
}

static void place_columns(Microtile *microtile, const Expr *panel) {
    ExprPool *pool = microtile->lowering->pool;
    const Contraction *plan = microtile->plan;
    int columns = plan->stage->tile.columns;
    microtile->first_column = expr_times(pool, panel, columns);
    if (!plan->ragged) {
        microtile->first_column =
            expr_minimum(pool, microtile->first_column, expr_plus(pool, plan->columns, -columns));
    }
}

// Whether a block of the tiling has other rows than the one before it in this call of the kernel.
static const Expr *has_new_rows(const Microtile *microtile, const Tiling *tiling, const Expr *tile,
                                const Expr *panel) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Expr *start = tiling_start(pool, tiling, tile)[microtile->plan->first_row + 1];
    const Expr *first_tile =
        lower_wrap(lowering, ELEMENT_INDEX, loop_builtin(lowering->kernel, BUILTIN_FIRST_TILE));
    const Expr *is_first = expr_binary(pool, OP_EQUAL, tile, first_tile);
    return expr_binary(pool, OP_EQUAL, panel,
                       expr_select(pool, is_first, start, expr_size(pool, 0)));
}

// For the row tiles from `first` and before `end`.
static void prepare_left_block(Microtile *microtile, const Expr *first, const Expr *end,
                               const Expr *is_new) {
    Lowering *lowering = microtile->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = microtile->plan;
    place_rows(microtile, first);
    microtile->block_row =
        lower_wrap_position(lowering, lower_expr(lowering, microtile->first_row), plan->rows);
    lower_if(lowering, is_new);
    place_rows(microtile, expr_plus(pool, end, -1));
    const Expr *stop = expr_add(pool, microtile->first_row, microtile->height);
    // Only a direct epilogue stores the sums of rows past the last.
    stop = plan->epilogue.direct ? stop : expr_minimum(pool, stop, plan->rows);
    left_block_fill(microtile, expr_subtract(pool, stop, microtile->block_row));
    lower_end(lowering);
    if (microtile->words && plan->group > 1) {
        centered_multiply_outliers(microtile);
    }
}

void contraction_emit(Lowering *lowering, const Contraction *plan, const Tiling *tiling,
                      const Expr *tile, const Expr *scratch_offset) {
    ExprPool *pool = lowering->pool;
    const Node *stage = plan->stage;
    const Expr *position[MAX_LOOPS + 1];
    Microtile microtile = {lowering, plan, .batch = position + plan->rows_first};
    microtile.sums = loop_memory(lowering->kernel, MEMORY_LOCAL, stage->folds.items[0].next->type);
    microtile.sums->offset = lower_expr(lowering, scratch_offset);
    if (plan->left.element) {
        left_block_open(&microtile, scratch_offset);
    }
    int loops = tiling_open(lowering, tiling, tile, position);
    // With no steps there is still a result.
    microtile.k_blocks = expr_maximum(pool, tiling_count(pool, &plan->steps), expr_size(pool, 1));
    microtile.k_block = lower_for(lowering, microtile.k_blocks);
    const Expr *panel = position[plan->first_row + 1];
    const Expr *panel_place = expr_size(pool, 0);
    if (plan->panel_group > 1) {
        const Expr *panels = expr_ceil_divide(pool, plan->columns, stage->tile.columns);
        const Expr *start = expr_times(pool, panel, plan->panel_group);
        const Expr *stop = expr_minimum(pool, expr_plus(pool, start, plan->panel_group), panels);
        panel = lower_for_range(lowering, start, stop, 1, panels);
        panel_place = expr_subtract(pool, panel, start);
        loops++;
    }
    place_columns(&microtile, panel);
    if (plan->quantized.unpacked_vectors) {
        quantized_unpack(&microtile);
    }
    const Expr *first =
        expr_times(pool, position[plan->rows_first ? 0 : plan->first_row], plan->group);
    const Expr *end = expr_minimum(pool, expr_plus(pool, first, plan->group), plan->row_tiles);
    if (microtile.left) {
        prepare_left_block(&microtile, first, end, has_new_rows(&microtile, tiling, tile, panel));
    }
    const Expr *row_tile = lower_for_range(lowering, first, end, 1, plan->row_tiles);
    microtile.place = expr_is(plan->row_tiles, 1) ? row_tile : expr_subtract(pool, row_tile, first);
    microtile.place = expr_add(pool, microtile.place, expr_times(pool, panel_place, plan->group));
    place_rows(&microtile, row_tile);
    if (microtile.left) {
        microtile.block_place = lower_wrap_position(
            lowering,
            lower_expr(lowering, expr_subtract(pool, microtile.first_row, microtile.block_row)),
            expr_size(pool, plan->group * stage->tile.rows));
    }
    emit_microtile(&microtile);
    tiling_close(lowering, loops + 2);
}
