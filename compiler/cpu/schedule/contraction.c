#include "compiler/cpu/schedule/contraction.h"

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/patch.h"

enum {
    // After so few steps, so cheap an epilogue is worth a copy for each register.
    SHORT_STEPS = 128,
    DIRECT_EPILOGUE_COST = 8,
    MANY_PANELS = 4, // and so is a second one, for a last panel that is not whole
};

// The elements of a narrow factor for one step of the loops, and so for `points` columns.
static Value load_narrow(const Patch *patch, const Expr *load, const Expr **indices,
                         const Expr **steps, int points) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, patch->plan->lanes));
    const Expr *address = patch_address(pool, patch->plan, load, indices, steps);
    Value first = lower_expr(lowering, expr_replace(pool, address, lane, expr_size(pool, 0)));
    int depth = patch->plan->stage->tile.depth;
    Value loaded = loop_load(lowering->kernel, lowering->kernel->memories.items[load->tensor->id],
                             first, NULL, points * depth);
    return depth == 2 ? loop_convert(lowering->kernel, ELEMENT_I16, loaded) : loaded;
}

static void multiply_narrow(const Patch *patch, const Points *points, const Expr **steps) {
    Kernel *kernel = patch->lowering->kernel;
    const Node *stage = patch->plan->stage;
    const Expr *left = stage->folds.items[0].item->operands[0]->operands[0];
    int lanes = patch->plan->lanes;
    int vectors = stage->tile.columns / lanes;
    Value *columns = NEW_ARRAY(kernel->arena, Value, vectors);
    Value row = NULL;
    for (int i = 0; i < points->count; i++) {
        const Point *point = &points->items[i];
        row = i % vectors ? row : load_narrow(patch, left, point->indices, steps, 1);
        if (i < vectors) {
            columns[i] =
                load_narrow(patch, contraction_right_load(stage), point->indices, steps, lanes);
        }
        Value sum = loop_get(kernel, point->states[0]);
        loop_set(kernel, point->states[0], loop_dot(kernel, row, columns[i % vectors], sum));
    }
}

static Points start_sums(const Patch *patch, int rows) {
    Lowering *lowering = patch->lowering;
    const Contraction *plan = patch->plan;
    ExprPool *pool = lowering->pool;
    Points points = {0};
    for (int i = 0; i < rows; i++) {
        const Expr *row = expr_plus(pool, patch->first_row, i);
        if (!expr_is_constant(plan->rows)) {
            row = expr_minimum(pool, row, expr_plus(pool, plan->rows, -1));
        }
        for (int column = 0; column < plan->stage->tile.columns; column += plan->lanes) {
            Point point = {patch_indices(patch, row, expr_size(pool, column), plan->lanes)};
            points_add(lowering, plan->stage, &points, point, plan->lanes, true);
        }
    }
    return points;
}

static void take_step(const Patch *patch, const Points *points, const Expr **steps) {
    if (patch->plan->stage->tile.depth) {
        multiply_narrow(patch, points, steps);
    } else {
        points_step(patch->lowering, patch->plan->stage, points, steps);
    }
}

static Points multiply(const Patch *patch, int rows) {
    const Contraction *plan = patch->plan;
    Points points = start_sums(patch, rows);
    const Expr *steps[MAX_LOOPS];
    int loops = tiling_open(patch->lowering, &plan->steps, patch->part, steps);
    if (plan->prefetched) {
        (plan->group == 1 ? patch_prefetch_stream : patch_prefetch_next_part)(patch, steps);
    }
    take_step(patch, &points, steps);
    tiling_close(patch->lowering, loops);
    return points;
}

// A tile of one row, as in each call that decodes a token. It reads its part in several streams.
static Points multiply_one_row(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    Points sums[MAX_STREAMS] = {start_sums(patch, 1)};
    for (int i = 1; i < plan->lone_streams; i++) {
        sums[i] = start_sums(patch, 1);
    }
    Tiling stream = plan->steps;
    stream.shape = shape_of(lowering->executable->graph, stream.shape.rank, stream.shape.dims);
    int64_t whole = stream.split == 0 ? stream.length : stream.shape.dims[0]->value;
    int64_t length = whole / plan->lone_streams;
    stream.shape.dims[0] = expr_size(pool, length);
    stream.split = -1;
    const Expr *steps[MAX_LOOPS];
    int loops = tiling_open(lowering, &stream, expr_size(pool, 0), steps);
    steps[0] = expr_add(pool, steps[0], tiling_start(pool, &plan->steps, patch->part)[0]);
    for (int i = 0; i < plan->lone_streams; i++) {
        patch_prefetch_stream(patch, steps);
        take_step(patch, &sums[i], steps);
        steps[0] = expr_plus(pool, steps[0], length);
    }
    tiling_close(lowering, loops);
    for (int i = 1; i < plan->lone_streams; i++) {
        for (int j = 0; j < sums[0].count; j++) {
            Value total = sums[0].items[j].states[0];
            Value before = loop_get(lowering->kernel, total);
            Value added = loop_get(lowering->kernel, sums[i].items[j].states[0]);
            loop_set(lowering->kernel, total,
                     fold_combine(lowering, plan->stage, 0, before, added));
        }
    }
    return sums[0];
}

static void store_sums(const Patch *patch, const Points *points, bool adding) {
    Kernel *kernel = patch->lowering->kernel;
    int lanes = patch->plan->lanes;
    for (int64_t i = 0; i < points->count; i++) {
        Value address = patch_sum_address(patch, expr_size(patch->lowering->pool, i * lanes));
        Value sum = loop_get(kernel, points->items[i].states[0]);
        if (adding) {
            sum = fold_combine(patch->lowering, patch->plan->stage, 0, sum,
                               loop_load(kernel, patch->sums, address, NULL, lanes));
        }
        loop_store(kernel, patch->sums, address, NULL, sum);
    }
}

static bool stores_directly(ExprPool *pool, const Patch *patch) {
    const Contraction *plan = patch->plan;
    return expr_is(patch->parts, 1) && shape_estimate(plan->steps.shape) <= SHORT_STEPS &&
           expr_is_constant(patch->height) &&
           epilogue_cost(pool, plan->stage) <= DIRECT_EPILOGUE_COST &&
           (!plan->ragged ||
            expr_estimate(plan->columns) / plan->stage->tile.columns >= MANY_PANELS);
}

static void emit_direct_patch(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    const Contraction *plan = patch->plan;
    Points points = multiply(patch, plan->stage->tile.rows);
    if (plan->ragged) {
        lower_if(lowering, patch_is_whole(patch));
    }
    FOR_EACH (point, points) {
        Value sum = loop_get(lowering->kernel, point->states[0]);
        lower_results(lowering, plan->stage, patch_final_bindings(patch, point->indices, sum));
    }
    if (plan->ragged) {
        lower_else(lowering);
        store_sums(patch, &points, false);
        patch_finish(patch);
        lower_end(lowering);
    }
}

static void add_to_sums(const Patch *patch, Points points) {
    Lowering *lowering = patch->lowering;
    if (expr_is(patch->parts, 1)) {
        store_sums(patch, &points, false);
        return;
    }
    lower_if(lowering, expr_less(lowering->pool, expr_size(lowering->pool, 0), patch->part));
    store_sums(patch, &points, true);
    lower_else(lowering);
    store_sums(patch, &points, false);
    lower_end(lowering);
}

static void emit_patch(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    if (stores_directly(pool, patch)) {
        emit_direct_patch(patch);
        return;
    }
    int rows = patch->plan->stage->tile.rows;
    int branches = 0;
    if (patch->plan->lone_streams) {
        lower_if(lowering, expr_less(pool, patch->plan->rows, expr_size(pool, 2)));
        add_to_sums(patch, multiply_one_row(patch));
        lower_else(lowering);
        branches++;
    }
    if (!expr_is_constant(patch->height)) {
        lower_if(lowering, expr_less(pool, patch->height, expr_size(pool, rows)));
        add_to_sums(patch, multiply(patch, rows - 1));
        lower_else(lowering);
        branches++;
    }
    add_to_sums(patch, multiply(patch, rows));
    tiling_close(lowering, branches);
    if (expr_is(patch->parts, 1)) {
        patch_finish(patch);
        return;
    }
    lower_if(lowering, expr_less(pool, expr_plus(pool, patch->parts, -2), patch->part));
    patch_finish(patch);
    lower_end(lowering);
}

static void place_rows(Patch *patch, const Expr *row_tile) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    int rows = plan->stage->tile.rows;
    patch->height = expr_size(pool, rows);
    patch->first_row = expr_times(pool, row_tile, rows);
    if (plan->tall_tiles) {
        const Expr *is_tall = expr_less(pool, row_tile, plan->tall_tiles);
        patch->height = expr_select(pool, is_tall, patch->height, expr_size(pool, rows - 1));
        const Expr *first = expr_add(pool, expr_times(pool, row_tile, rows - 1),
                                     expr_minimum(pool, row_tile, plan->tall_tiles));
        patch->first_row = lower_wrap_position(lowering, lower_expr(lowering, first), plan->rows);
    } else if (expr_is_constant(plan->rows)) {
        // The last tile steps back over its neighbour, whose results it writes again.
        patch->first_row = expr_minimum(pool, patch->first_row, expr_plus(pool, plan->rows, -rows));
    }
}

void contraction_emit(Lowering *lowering, const Contraction *plan, const Tiling *tiling,
                      const Expr *tile, const Expr *scratch_offset) {
    ExprPool *pool = lowering->pool;
    const Node *stage = plan->stage;
    const Expr *position[MAX_LOOPS + 1];
    Patch patch = {lowering, plan, .batch = position};
    patch.sums = loop_memory(lowering->kernel, MEMORY_LOCAL, stage->folds.items[0].next->type);
    patch.sums->offset = lower_expr(lowering, scratch_offset);
    int loops = tiling_open(lowering, tiling, tile, position);
    patch.first_column = expr_times(pool, position[plan->first_row + 1], stage->tile.columns);
    if (!plan->ragged) {
        patch.first_column = expr_minimum(pool, patch.first_column,
                                          expr_plus(pool, plan->columns, -stage->tile.columns));
    }
    // With no steps there is still a result.
    patch.parts = expr_maximum(pool, tiling_count(pool, &plan->steps), expr_size(pool, 1));
    patch.part = lower_for(lowering, patch.parts);
    const Expr *first = expr_times(pool, position[plan->first_row], plan->group);
    const Expr *end = expr_minimum(pool, expr_plus(pool, first, plan->group), plan->row_tiles);
    const Expr *row_tile = lower_for_range(lowering, first, end, 1, plan->row_tiles);
    patch.place = expr_is(plan->row_tiles, 1) ? row_tile : expr_subtract(pool, row_tile, first);
    place_rows(&patch, row_tile);
    emit_patch(&patch);
    tiling_close(lowering, loops + 2);
}
