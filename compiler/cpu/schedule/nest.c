#include "compiler/cpu/schedule/nest.h"

#include <assert.h>

#include "compiler/cpu/schedule/interior.h"
#include "compiler/cpu/schedule/walk.h"

const Expr **nest_shifted(Lowering *lowering, const Node *stage, const Expr *const *indices,
                          int dimension, const Expr *offset) {
    const Expr **shifted = shape_of(lowering->executable->graph, stage->domain.rank, indices).dims;
    if (dimension >= 0) {
        shifted[dimension] = expr_add(lowering->pool, shifted[dimension], offset);
    }
    return shifted;
}

static void emit_scatter(Lowering *lowering, const Node *stage, const Points *points) {
    const Expr *steps[MAX_LOOPS];
    Tiling whole = tiling_whole(stage->steps);
    int loops = tiling_open(lowering, &whole, expr_size(lowering->pool, 0), steps);
    FOR_EACH (point, *points) {
        lower_results(lowering, stage, (Bindings){point->indices, steps});
    }
    tiling_close(lowering, loops);
}

static void unroll(Lowering *lowering, const Node *stage, int dimension, Points *points) {
    Points old = *points;
    *points = (Points){0};
    FOR_EACH (point, old) {
        for (int64_t i = 0; i < stage->domain.dims[dimension]->value; i++) {
            Point next = {nest_shifted(lowering, stage, point->indices, dimension,
                                       expr_size(lowering->pool, i))};
            PUSH(lowering->kernel->arena, points, next);
        }
    }
}

// How many of the points from `first` on lie side by side for each lane, as the parts of complex
// numbers or the channels of pixels do; or 0.
static int count_interleaved(Lowering *lowering, const Nest *nest, const Points *points,
                             int first) {
    ExprPool *pool = lowering->pool;
    const Expr *position = nest->stage->position.items[0];
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, nest->vectors.lanes));
    if (!nest->unrolled || nest->vectors.lanes == 1 || lowering->mask ||
        !expr_is(nest->stage->guard, 1)) {
        return 0;
    }
    const Expr *address = expr_substitute(pool, position, (Bindings){points->items[first].indices});
    int count = short_stride(pool, address, lane);
    for (int i = 1; i < count; i++) {
        if (first + i == points->count ||
            expr_substitute(pool, position, (Bindings){points->items[first + i].indices}) !=
                expr_plus(pool, address, i)) {
            return 0;
        }
    }
    return count > 1 ? count : 0;
}

// Vector number `part` of those that hold the lanes of `sources` in turns.
static Value interleave(Kernel *kernel, const Value *sources, int count, int part) {
    int lanes = sources[0]->lanes;
    Value mixed = sources[0];
    for (int source = 1; source < count; source++) {
        int picks[MAX_LANES];
        for (int i = 0; i < lanes; i++) {
            int place = (part * lanes) + i;
            int earlier = source == 1 ? place / count : i;
            picks[i] = place % count == source ? lanes + (place / count) : earlier;
        }
        mixed = loop_shuffle(kernel, mixed, sources[source], picks, lanes);
    }
    return mixed;
}

static void store_interleaved(Lowering *lowering, const Nest *nest, const Point *points,
                              int count) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    const Expr *address =
        expr_substitute(pool, stage->position.items[0], (Bindings){points[0].indices});
    address = expr_add(pool, expr_replace(pool, address, lane, expr_size(pool, 0)), lane);
    Value *values =
        NEW_ARRAY(lowering->kernel->arena, Value, (int64_t)stage->results.count * count);
    for (int i = 0; i < stage->results.count * count; i++) {
        const Expr *value = expr_substitute(pool, stage->values.items[i / count],
                                            (Bindings){points[i % count].indices});
        values[i] = loop_splat(lowering->kernel, lower_expr(lowering, value), lanes);
    }
    for (int i = 0; i < stage->results.count * count; i++) {
        int part = i % count;
        lower_store(lowering, stage->results.items[i / count],
                    expr_plus(pool, address, (int64_t)part * lanes), stage->guard,
                    interleave(lowering->kernel, values + i - part, count, part));
    }
}

static void emit_points(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    Points points = {0};
    for (int row = 0; row < nest->rows; row++) {
        const Expr **start =
            nest_shifted(lowering, stage, origin, nest->row_dimension, expr_size(pool, row));
        for (int64_t column = 0; column < nest->columns; column++) {
            Point point = {nest_shifted(lowering, stage, start, nest->vectors.dimension,
                                        expr_plus(pool, lane, column * lanes))};
            points_add(lowering, stage, &points, point, lanes, false);
        }
    }
    assert(stage->domain.rank >= 0 && stage->domain.rank <= MAX_LOOPS);
    // The dimension that is unrolled last varies fastest. Neighbours in memory are stored together.
    bool in_order = stage->domain.rank && nest->unrolled >> (stage->domain.rank - 1) & 1;
    for (int i = 0; i < stage->domain.rank; i++) {
        int dimension = in_order ? i : stage->domain.rank - 1 - i;
        if (nest->unrolled >> dimension & 1) {
            unroll(lowering, stage, dimension, &points);
        }
    }
    Sweep sweep = {.loops = stage->steps, .across = -1, .unrolling = nest->unrolling};
    if (nest->walks) {
        walk_sweep(lowering, stage, &points);
    } else if (nest->has_interior) {
        interior_sweep(lowering, stage, &points, lanes, &sweep);
    } else if (stage->folds.count) {
        points_sweep(lowering, stage, &points, &sweep);
    }
    if (stage->kind == NODE_SCATTER) {
        emit_scatter(lowering, stage, &points);
        return;
    }
    if (nest->interleaved) {
        Bindings *bindings = NEW_ARRAY(lowering->kernel->arena, Bindings, points.count);
        for (int i = 0; i < points.count; i++) {
            bindings[i] = (Bindings){points.items[i].indices};
        }
        lower_interleaved(lowering, stage, bindings, points.count);
        return;
    }
    for (int i = 0; i < points.count; i++) {
        const Point *point = &points.items[i];
        int together = count_interleaved(lowering, nest, &points, i);
        if (together) {
            store_interleaved(lowering, nest, point, together);
            i += together - 1;
            continue;
        }
        lower_results(lowering, stage,
                      (Bindings){point->indices, .states = point_states(lowering, stage, point)});
    }
}

static void emit_masked(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int across = nest->vectors.dimension;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, nest->vectors.lanes));
    lowering->mask =
        expr_less(pool, expr_add(pool, origin[across], lane), nest->stage->domain.dims[across]);
    emit_points(lowering, nest, origin);
    lowering->mask = NULL;
}

// One vector, which may run past the end of its row. If the row has room, it steps back over its
// neighbour, whose results it writes again. That needs no mask, but a scatter must not do it.
static void emit_last_vector(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int across = nest->vectors.dimension;
    const Expr *extent = nest->stage->domain.dims[across];
    const Expr *last = expr_plus(pool, extent, -nest->vectors.lanes);
    const Expr *has_room = expr_less(pool, expr_size(pool, -1), last);
    if (nest->stage->kind == NODE_SCATTER || expr_is(has_room, 0)) {
        emit_masked(lowering, nest, origin);
        return;
    }
    const Expr **back = nest_shifted(lowering, nest->stage, origin, -1, NULL);
    back[across] = expr_minimum(pool, origin[across], last);
    if (expr_is(has_room, 1)) {
        emit_points(lowering, nest, back);
        return;
    }
    lower_if(lowering, has_room);
    emit_points(lowering, nest, back);
    lower_else(lowering);
    emit_masked(lowering, nest, origin);
    lower_end(lowering);
}

// What is left of a row after its whole blocks, a vector at a time.
static void emit_tail(Lowering *lowering, const Nest *nest, const Expr **origin) {
    int across = nest->vectors.dimension;
    const Expr *extent = nest->stage->domain.dims[across];
    Nest narrow = *nest;
    narrow.columns = 1;
    if (nest->columns > 1) {
        origin[across] =
            lower_for_range(lowering, origin[across], extent, nest->vectors.lanes, extent);
    }
    emit_last_vector(lowering, &narrow, origin);
    tiling_close(lowering, nest->columns > 1);
}

static void emit_with_tail(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int across = nest->vectors.dimension;
    const Expr *end = expr_plus(pool, origin[across], nest_block_extent(nest, across) - 1);
    const Expr *full = expr_less(pool, end, nest->stage->domain.dims[across]);
    if (expr_is(full, 1)) {
        emit_points(lowering, nest, origin);
    } else if (nest->always_masked) {
        emit_masked(lowering, nest, origin);
    } else if (expr_is(full, 0)) {
        emit_tail(lowering, nest, origin);
    } else {
        lower_if(lowering, full);
        emit_points(lowering, nest, origin);
        lower_else(lowering);
        emit_tail(lowering, nest, origin);
        lower_end(lowering);
    }
}

// A dynamic size may turn out too short for a square.
static void emit_square(Lowering *lowering, const Nest *nest, const Expr *const *block,
                        const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int lanes = nest->vectors.lanes;
    int down = nest->row_dimension;
    int across = nest->vectors.dimension;
    const Expr *const *dims = nest->stage->domain.dims;
    const Expr *fits =
        expr_less(pool, expr_size(pool, lanes - 1), expr_minimum(pool, dims[down], dims[across]));
    if (expr_is(fits, 1)) {
        nest_emit_transposition(lowering, nest, origin);
        return;
    }
    lower_if(lowering, fits);
    nest_emit_transposition(lowering, nest, origin);
    lower_else(lowering);
    const Expr *first = expr_times(pool, block[down], lanes);
    const Expr *end = expr_minimum(pool, expr_plus(pool, first, lanes), dims[down]);
    origin[down] = lower_for_range(lowering, first, end, 1, dims[down]);
    origin[across] = expr_times(pool, block[across], lanes);
    Nest row = *nest;
    row.rows = 1;
    emit_masked(lowering, &row, origin);
    tiling_close(lowering, 2);
}

// What is known of a block's place along the vectors.
typedef enum { BLOCK_ANY, BLOCK_WHOLE, BLOCK_TAIL } BlockKind;

static void emit_rows(Lowering *lowering, const Nest *nest, const Expr *const *block,
                      BlockKind kind) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    const Expr *origin[MAX_LOOPS];
    bool has_tail = false;
    for (int i = 0; i < stage->domain.rank; i++) {
        const Expr *extent = stage->domain.dims[i];
        int length =
            i == nest->row_dimension && nest->row_spacing > 1 ? 1 : nest_block_extent(nest, i);
        origin[i] = expr_times(pool, block[i], length);
        if (i == nest->row_dimension || (length > 1 && nest->transposed.count)) {
            // The last block steps back over its neighbour, whose results it writes again.
            origin[i] = expr_minimum(pool, origin[i], expr_plus(pool, extent, -length));
        } else {
            has_tail |= !expr_is(expr_remainder(pool, extent, expr_size(pool, length)), 0);
        }
    }
    if (nest->vectors.op == OP_STEP) {
        nest_emit_reduction(lowering, nest, origin);
    } else if (nest->transposed.count) {
        emit_square(lowering, nest, block, origin);
    } else if (kind == BLOCK_TAIL) {
        emit_tail(lowering, nest, origin);
    } else if (has_tail && kind == BLOCK_ANY) {
        emit_with_tail(lowering, nest, origin);
    } else {
        emit_points(lowering, nest, origin);
    }
}

// A dynamic size may turn out too short for a block's rows, which then run one by one.
static void emit_block(Lowering *lowering, const Nest *nest, const Expr *const *block,
                       BlockKind kind) {
    ExprPool *pool = lowering->pool;
    int down = nest->row_dimension;
    const Expr *extent = down < 0 ? NULL : nest->stage->domain.dims[down];
    if (!extent || nest->rows == 1 || extent->min >= nest->rows || nest->transposed.count) {
        emit_rows(lowering, nest, block, kind);
        return;
    }
    lower_if(lowering, expr_less(pool, expr_size(pool, nest->rows - 1), extent));
    emit_rows(lowering, nest, block, kind);
    lower_else(lowering);
    Nest single = *nest;
    single.rows = 1;
    single.has_interior = false;
    const Expr **row = nest_shifted(lowering, nest->stage, block, -1, NULL);
    row[down] = lower_for(lowering, extent);
    emit_rows(lowering, &single, row, kind);
    tiling_close(lowering, 2);
}

// Each segment has a loop of its own, over as much of it as the tile holds.
static void emit_segments(Lowering *lowering, const Nest *nest, const Tiling *tiling,
                          const Expr *tile, const Expr **block) {
    ExprPool *pool = lowering->pool;
    int last = nest->blocks.rank - 1;
    const Expr *start = tiling_start(pool, tiling, tile)[last];
    for (int i = 0; i < nest->segment_count; i++) {
        int64_t first = i ? nest->segment_ends[i - 1] : 0;
        const Expr *count = expr_size(pool, nest->segment_ends[i] - first);
        const Expr *from = expr_maximum(pool, expr_plus(pool, start, -first), expr_size(pool, 0));
        const Expr *to = expr_minimum(pool, expr_plus(pool, start, tiling->length - first), count);
        const Expr *inside = tiling->split == last ? lower_for_range(lowering, from, to, 1, count)
                                                   : lower_for(lowering, count);
        block[last] = expr_plus(pool, inside, first);
        emit_block(lowering, nest, block, BLOCK_ANY);
        lower_end(lowering);
    }
}

// Whether the vectors run along the last dimension, and its last block may be cut short.
static bool peels_tail(ExprPool *pool, const Nest *nest) {
    int last = nest->blocks.rank - 1;
    if (last < 0 || nest->vectors.op != OP_INDEX || nest->vectors.dimension != last ||
        nest->transposed.count || nest->always_masked) {
        return false;
    }
    const Expr *extent = nest->stage->domain.dims[last];
    const Expr *length = expr_size(pool, nest_block_extent(nest, last));
    return extent->max > length->value && !expr_is(expr_remainder(pool, extent, length), 0);
}

// The loop over a row's whole blocks tests nothing, and the tile that has the tail runs it after.
static void emit_peeled(Lowering *lowering, const Nest *nest, const Tiling *tiling,
                        const Expr *tile, const Expr **block) {
    ExprPool *pool = lowering->pool;
    int last = nest->blocks.rank - 1;
    const Expr *start = tiling_start(pool, tiling, tile)[last];
    const Expr *end = nest->blocks.dims[last];
    if (tiling->split == last) {
        end = expr_minimum(pool, expr_plus(pool, start, tiling->length), end);
    }
    const Expr *whole = expr_divide(pool, nest->stage->domain.dims[last],
                                    expr_size(pool, nest_block_extent(nest, last)));
    block[last] = lower_for_range(lowering, start, expr_minimum(pool, end, whole), 1, whole);
    emit_block(lowering, nest, block, BLOCK_WHOLE);
    lower_end(lowering);
    lower_if(lowering, expr_less(pool, whole, end));
    block[last] = whole;
    emit_block(lowering, nest, block, BLOCK_TAIL);
    lower_end(lowering);
}

void nest_emit(Lowering *lowering, const Nest *nest, const Tiling *tiling, const Expr *tile) {
    bool in_segments = nest->segment_count > 1;
    bool peels = !in_segments && peels_tail(lowering->pool, nest);
    const Expr *block[MAX_LOOPS];
    int loops = tiling_open_outer(lowering, tiling, tile,
                                  nest->blocks.rank - (in_segments || peels), block);
    if (in_segments) {
        emit_segments(lowering, nest, tiling, tile, block);
    } else if (peels) {
        emit_peeled(lowering, nest, tiling, tile, block);
    } else {
        emit_block(lowering, nest, block, BLOCK_ANY);
    }
    tiling_close(lowering, loops);
}
