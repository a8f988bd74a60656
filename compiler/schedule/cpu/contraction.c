#include "compiler/schedule/cpu/contraction.h"

#include "base/integer.h"
#include "compiler/graph/polynomial.h"
#include "compiler/schedule/cpu/folding.h"

enum {
    SMALL_GROUP_ROWS = 96,
    LARGE_GROUP_ROWS = 144, // and up to twice that, while they stay in cache
    ENOUGH_BLOCKS = 16,
    LONGEST_PART_STEPS = 4096,
    UNROLLED_EPILOGUE_COST = 16,
    // After so few steps, so cheap an epilogue is worth a copy for each register.
    SHORT_STEPS = 128,
    DIRECT_EPILOGUE_COST = 8,
    MANY_PANELS = 4, // and so is a second one, for a last panel that is not whole
    STREAM_AHEAD_STEPS = 16,
    STREAM_AHEAD_BYTES = 1024,
};

static const Expr *right_factor(const Node *stage) {
    return stage->folds.items[0].item->operands[1];
}

static const Expr *right_load(const Node *stage) {
    const Expr *load = right_factor(stage);
    while (load->op != OP_LOAD && load->count > 0) {
        load = load->operands[0];
    }
    return load->op == OP_LOAD ? load : NULL;
}

int contraction_first_row(const Node *stage) {
    int first = stage->domain.rank - 1;
    while (first > 0 && !(right_factor(stage)->indices >> (first - 1) & 1)) {
        first--;
    }
    return first;
}

static bool divides(ExprPool *pool, int64_t divisor, const Expr *size) {
    return expr_is(expr_remainder(pool, size, expr_size(pool, divisor)), 0);
}

// Few rows where the whole right operand stays in cache anyway, and else many, so that it is
// fetched seldom. In both cases, enough blocks to share out evenly.
static int64_t choose_group(const Contraction *contraction, int64_t right_bytes, int64_t others) {
    int64_t tiles = expr_estimate(contraction->row_tiles);
    int64_t cache_bytes = contraction->machine->cache_bytes;
    int64_t cached_rows = cache_bytes / larger(4 * shape_estimate(contraction->stage->steps), 1);
    int64_t rows = right_bytes <= cache_bytes ? SMALL_GROUP_ROWS
                                              : smaller(larger(cached_rows, LARGE_GROUP_ROWS),
                                                        2 * (int64_t)LARGE_GROUP_ROWS);
    int64_t most = larger(rows / contraction->stage->tile.rows, 1);
    if (!expr_is_constant(contraction->row_tiles)) {
        return most;
    }
    int64_t groups = ceil_divide(tiles, most);
    while (groups < tiles && groups * others < ENOUGH_BLOCKS &&
           (groups * others % 2 || (groups * others < ENOUGH_BLOCKS / 2 && tiles / groups >= 8))) {
        groups++;
    }
    return ceil_divide(tiles, groups);
}

Contraction contraction_plan(Graph *graph, const Machine *machine, Node *stage, bool shared) {
    ExprPool *pool = graph->pool;
    int last = stage->domain.rank - 1;
    Contraction plan = {stage, machine, machine_lanes(machine, stage),
                        contraction_first_row(stage)};
    plan.rows =
        shape_count(pool, (Shape){last - plan.first_row, stage->domain.dims + plan.first_row});
    plan.columns = stage->domain.dims[last];
    plan.row_tiles = expr_ceil_divide(pool, plan.rows, stage->tile.rows);
    const Expr *panels = expr_ceil_divide(pool, plan.columns, stage->tile.columns);
    Shape loops = {stage->steps.rank - (stage->tile.depth > 0), stage->steps.dims};
    int64_t steps = shape_estimate(loops);
    int64_t step_bytes = (int64_t)stage->tile.columns * machine->vector_bytes / plan.lanes;
    int64_t others =
        shape_estimate((Shape){plan.first_row, stage->domain.dims}) * expr_estimate(panels);
    plan.group = !shared ? plan.row_tiles->max
                         : choose_group(&plan, steps * step_bytes * expr_estimate(panels), others);
    int64_t part = machine->cache_bytes / 2 / step_bytes;
    plan.steps = tiling_of(loops, plan.group == 1 ? LONGEST_PART_STEPS : part);

    const Expr *dims[MAX_LOOPS + 1];
    for (int i = 0; i < plan.first_row; i++) {
        dims[i] = stage->domain.dims[i];
    }
    dims[plan.first_row] = expr_ceil_divide(pool, plan.row_tiles, plan.group);
    dims[plan.first_row + 1] = panels;
    plan.blocks = shape_of(graph, plan.first_row + 2, dims);
    int64_t sums = plan.group * stage->tile.rows * stage->tile.columns;
    plan.block_cost = (double)sums * (double)(steps + 8) / plan.lanes * (plan.group == 1 ? 4 : 1);
    plan.scratch_bytes = sums * machine->vector_bytes / plan.lanes;
    const Expr *load = right_load(stage);
    bool packed = load && load->tensor->padded;
    plan.ragged = packed && !divides(pool, stage->tile.columns, plan.columns);
    if (shared && (packed || plan.group == 1) &&
        steps * step_bytes * others > machine->cache_bytes / 4) {
        plan.prefetched = load;
    }
    return plan;
}

// One register tile, at one part of the steps.
typedef struct {
    Lowering *lowering;
    const Contraction *plan;
    Memory *sums;
    const Expr **batch;
    const Expr *first_row, *first_column;
    const Expr *place; // in its group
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
            columns[i] = load_narrow(patch, right_load(stage), point->indices, steps, lanes);
        }
        Value sum = loop_get(kernel, point->states[0]);
        loop_set(kernel, point->states[0], loop_dot(kernel, row, columns[i % vectors], sum));
    }
}

static Points multiply(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    const Contraction *plan = patch->plan;
    const Node *stage = plan->stage;
    ExprPool *pool = lowering->pool;
    Points points = {0};
    for (int i = 0; i < stage->tile.rows; i++) {
        const Expr *row = expr_plus(pool, patch->first_row, i);
        if (!expr_is_constant(plan->rows)) {
            row = expr_minimum(pool, row, expr_plus(pool, plan->rows, -1));
        }
        for (int column = 0; column < stage->tile.columns; column += plan->lanes) {
            Point point = {indices_at(patch, row, expr_size(pool, column), plan->lanes)};
            points_add(lowering, stage, &points, point, plan->lanes, true);
        }
    }
    const Expr *steps[MAX_LOOPS];
    int loops = tiling_open(lowering, &plan->steps, patch->part, steps);
    if (plan->prefetched) {
        (plan->group == 1 ? prefetch_stream : prefetch_next_part)(patch, steps);
    }
    if (stage->tile.depth) {
        multiply_narrow(patch, &points, steps);
    } else {
        points_step(lowering, stage, &points, steps);
    }
    tiling_close(lowering, loops);
    return points;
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

static void store_results(const Patch *patch, const Expr **indices, Value sum) {
    Lowering *lowering = patch->lowering;
    const Node *stage = patch->plan->stage;
    const Fold *fold = &stage->folds.items[0];
    const Expr *state = lower_wrap(lowering, fold->next->type, sum);
    if (!expr_is(fold->initial, 0)) {
        state = expr_add(lowering->pool, state,
                         expr_substitute(lowering->pool, fold->initial, (Bindings){indices}));
    }
    lower_results(lowering, stage, (Bindings){indices, .states = &state});
}

static void finish_vector(const Patch *patch, const Expr *row, const Expr *column, int lanes) {
    ExprPool *pool = patch->lowering->pool;
    const Expr *offset =
        expr_add(pool, expr_times(pool, row, patch->plan->stage->tile.columns), column);
    Value sum =
        loop_load(patch->lowering->kernel, patch->sums, sum_address(patch, offset), NULL, lanes);
    store_results(patch, indices_at(patch, expr_add(pool, patch->first_row, row), column, lanes),
                  sum);
}

static int epilogue_cost(ExprPool *pool, const Node *stage) {
    ExprList parts = {0};
    expr_list_parts(pool, stage->values.items, stage->values.count, &parts);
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
    finish_vector(patch, row, expr_multiply(pool, vector, lanes), plan->lanes);
    lower_end(lowering);
    const Expr *tail = expr_remainder(pool, plan->columns, lanes);
    if (expr_is(tail, 0)) {
        return;
    }
    const Expr *ends_here = expr_less(pool, left, expr_multiply(pool, most, lanes));
    lower_if(lowering, expr_and(pool, ends_here, expr_less(pool, expr_size(pool, 0), tail)));
    lowering->mask = expr_less(pool, expr_counter(pool, OP_LANE, 0, lanes), tail);
    finish_vector(patch, row, expr_multiply(pool, whole, lanes), plan->lanes);
    lowering->mask = NULL;
    lower_end(lowering);
}

// The epilogue is a loop over the stored sums, so that its code exists once.
static void finish(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    Tile tile = plan->stage->tile;
    const Expr *most = expr_size(pool, tile.rows);
    const Expr *rows = expr_minimum(pool, most, expr_subtract(pool, plan->rows, patch->first_row));
    const Expr *row = lower_for_range(lowering, expr_size(pool, 0), rows, 1, most);

    if (!plan->ragged && epilogue_cost(pool, plan->stage) <= UNROLLED_EPILOGUE_COST) {
        for (int column = 0; column < tile.columns; column += plan->lanes) {
            finish_vector(patch, row, expr_size(pool, column), plan->lanes);
        }
    } else if (!plan->ragged) {
        int vectors = tile.columns / plan->lanes;
        int together = vectors == 3 ? 3 : 2 - (vectors % 2);
        int width = plan->lanes * (plan->machine->pairs_chains ? together : 1);
        const Expr *run = lower_for(lowering, expr_size(pool, tile.columns / width));
        finish_vector(patch, row, expr_times(pool, run, width), width);
        lower_end(lowering);
    } else {
        finish_ragged_row(patch, row);
    }
    lower_end(lowering);
}

static void finish_one_part(const Patch *patch, const Points *points) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    const Contraction *plan = patch->plan;
    int columns = plan->stage->tile.columns;
    bool direct = shape_estimate(plan->steps.shape) <= SHORT_STEPS &&
                  epilogue_cost(pool, plan->stage) <= DIRECT_EPILOGUE_COST &&
                  (!plan->ragged || expr_estimate(plan->columns) >= (int64_t)MANY_PANELS * columns);
    if (direct && plan->ragged) {
        lower_if(lowering,
                 expr_less(pool, expr_plus(pool, patch->first_column, columns - 1), plan->columns));
    }
    for (int i = 0; direct && i < points->count; i++) {
        const Point *point = &points->items[i];
        store_results(patch, point->indices, loop_get(lowering->kernel, point->states[0]));
    }
    if (direct && plan->ragged) {
        lower_else(lowering);
    }
    if (!direct || plan->ragged) {
        store_sums(patch, points, false);
        finish(patch);
    }
    if (direct && plan->ragged) {
        lower_end(lowering);
    }
}

static void emit_patch(const Patch *patch) {
    Lowering *lowering = patch->lowering;
    ExprPool *pool = lowering->pool;
    Points points = multiply(patch);
    if (expr_is(patch->parts, 1)) {
        finish_one_part(patch, &points);
        return;
    }
    lower_if(lowering, expr_less(pool, expr_size(pool, 0), patch->part));
    store_sums(patch, &points, true);
    lower_else(lowering);
    store_sums(patch, &points, false);
    lower_end(lowering);
    lower_if(lowering, expr_less(pool, expr_plus(pool, patch->parts, -2), patch->part));
    finish(patch);
    lower_end(lowering);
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
    patch.first_row = expr_times(pool, row_tile, stage->tile.rows);
    if (expr_is_constant(plan->rows)) {
        // The last tile steps back over its neighbour, whose results it writes again.
        patch.first_row =
            expr_minimum(pool, patch.first_row, expr_plus(pool, plan->rows, -stage->tile.rows));
    }
    emit_patch(&patch);
    tiling_close(lowering, loops + 2);
}
