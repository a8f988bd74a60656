#include "compiler/schedule/cpu/contraction.h"

#include "base/integer.h"
#include "compiler/graph/polynomial.h"
#include "compiler/schedule/cpu/folding.h"

enum {
    UNROLLED_EPILOGUE_COST = 16,
    // After so few steps, so cheap an epilogue is worth a copy for each register.
    SHORT_STEPS = 128,
    DIRECT_EPILOGUE_COST = 8,
    MANY_PANELS = 4, // and so is a second one, for a last panel that is not whole
    STREAM_AHEAD_STEPS = 16,
    STREAM_AHEAD_BYTES = 1024,
};

// One register tile, at one part of the steps.
typedef struct {
    Lowering *lowering;
    const Contraction *plan;
    Memory *sums;
    const Expr **batch;
    const Expr *first_row, *first_column;
    const Expr *height; // how many rows it finishes
    const Expr *place;  // in its group
    const Expr *part, *parts;
} Patch;

static const Expr **indices_at(const Patch *patch, const Expr *row, const Expr *column, int lanes) {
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

// `steps` are those of the loops, and so leave out a last step of the tile's depth.
static const Expr *address_at(ExprPool *pool, const Contraction *plan, const Expr *load,
                              const Expr **indices, const Expr **steps) {
    const Expr *all[MAX_LOOPS];
    for (int i = 0; i < plan->stage->steps.rank; i++) {
        all[i] = i < plan->steps.shape.rank ? steps[i] : expr_size(pool, 0);
    }
    return expr_substitute(pool, load->operands[0], (Bindings){indices, all});
}

// The elements of a panel that one step takes.
static int64_t step_elements(const Node *stage) {
    return (int64_t)stage->tile.columns * larger(stage->tile.depth, 1);
}

static const Expr *panel_address(const Patch *patch, const Expr **steps) {
    ExprPool *pool = patch->lowering->pool;
    const Expr **indices = indices_at(patch, patch->first_row, expr_size(pool, 0), 1);
    indices[patch->plan->stage->domain.rank - 1] = patch->first_column;
    return address_at(pool, patch->plan, patch->plan->prefetched, indices, steps);
}

static void prefetch_lines(const Patch *patch, const Expr *address, int64_t elements, int level) {
    Lowering *lowering = patch->lowering;
    const Tensor *tensor = patch->plan->prefetched->tensor;
    for (int64_t i = 0; i < elements; i += CACHE_LINE_BYTES / element_info(tensor->type)->bytes) {
        loop_prefetch(lowering->kernel, lowering->kernel->memories.items[tensor->id],
                      lower_expr(lowering, expr_plus(lowering->pool, address, i)), level);
    }
}

// A panel that is used once is fetched a little ahead of its use.
static void prefetch_stream(const Patch *patch, const Expr **steps) {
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

// Spreads the fetching of the next part of the panels over all the work on this one.
static void prefetch_next_part(const Patch *patch, const Expr **steps) {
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

// The elements of a narrow factor for one step of the loops, and so for `points` columns.
static Value load_narrow(const Patch *patch, const Expr *load, const Expr **indices,
                         const Expr **steps, int points) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, patch->plan->lanes));
    const Expr *address = address_at(pool, patch->plan, load, indices, steps);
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
            Point point = {indices_at(patch, row, expr_size(pool, column), plan->lanes)};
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
        (plan->group == 1 ? prefetch_stream : prefetch_next_part)(patch, steps);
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
        prefetch_stream(patch, steps);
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

static Value sum_address(const Patch *patch, const Expr *offset) {
    ExprPool *pool = patch->lowering->pool;
    Tile tile = patch->plan->stage->tile;
    int64_t tile_sums = expr_is(patch->parts, 1) ? 0 : (int64_t)tile.rows * tile.columns;
    return lower_expr(patch->lowering,
                      expr_add(pool, expr_times(pool, patch->place, tile_sums), offset));
}

static void store_sums(const Patch *patch, const Points *points, bool adding) {
    Kernel *kernel = patch->lowering->kernel;
    int lanes = patch->plan->lanes;
    for (int64_t i = 0; i < points->count; i++) {
        Value address = sum_address(patch, expr_size(patch->lowering->pool, i * lanes));
        Value sum = loop_get(kernel, points->items[i].states[0]);
        if (adding) {
            sum = fold_combine(patch->lowering, patch->plan->stage, 0, sum,
                               loop_load(kernel, patch->sums, address, NULL, lanes));
        }
        loop_store(kernel, patch->sums, address, NULL, sum);
    }
}

static Bindings final_bindings(const Patch *patch, const Expr **indices, Value sum) {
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
    Value sum =
        loop_load(patch->lowering->kernel, patch->sums, sum_address(patch, offset), NULL, lanes);
    return final_bindings(
        patch, indices_at(patch, expr_add(pool, patch->first_row, row), column, lanes), sum);
}

static void finish_vector(const Patch *patch, const Expr *row, const Expr *column) {
    lower_results(patch->lowering, patch->plan->stage, load_sums(patch, row, column));
}

static ExprList epilogue_parts(ExprPool *pool, const Node *stage) {
    ExprList parts = {0};
    expr_list_parts(pool, stage->values.items, stage->values.count, &parts);
    return parts;
}

static int epilogue_cost(ExprPool *pool, const Node *stage) {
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

static const Expr *is_whole_panel(const Patch *patch) {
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

// The epilogue is a loop over the stored sums, so that its code exists only a few times.
static void finish(const Patch *patch) {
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
        lower_if(lowering, is_whole_panel(patch));
        finish_whole_panel(patch, rows, height, width);
        lower_else(lowering);
    }
    finish_ragged_row(patch, lower_for_range(lowering, expr_size(pool, 0), rows, 1, most));
    tiling_close(lowering, 1 + (strands > 1));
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
        lower_if(lowering, is_whole_panel(patch));
    }
    FOR_EACH (point, points) {
        Value sum = loop_get(lowering->kernel, point->states[0]);
        lower_results(lowering, plan->stage, final_bindings(patch, point->indices, sum));
    }
    if (plan->ragged) {
        lower_else(lowering);
        store_sums(patch, &points, false);
        finish(patch);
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
        finish(patch);
        return;
    }
    lower_if(lowering, expr_less(pool, expr_plus(pool, patch->parts, -2), patch->part));
    finish(patch);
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
