#include "compiler/cpu/schedule/nest.h"

#include <assert.h>

#include "compiler/cpu/schedule/interior.h"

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

// Stores the results of two points of a map at once, if they interleave as complex numbers do.
static bool store_pair(Lowering *lowering, const Nest *nest, const Point *pair) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    Bindings points[] = {{pair[0].indices}, {pair[1].indices}};
    const Expr *address = expr_substitute(pool, stage->position.items[0], points[0]);
    if (lanes == 1 || lowering->mask || !expr_is(stage->guard, 1) ||
        short_stride(pool, address, lane) != 2 ||
        expr_substitute(pool, stage->position.items[0], points[1]) != expr_plus(pool, address, 1)) {
        return false;
    }
    address = expr_add(pool, expr_replace(pool, address, lane, expr_size(pool, 0)),
                       expr_counter(pool, OP_LANE, 0, expr_size(pool, 2 * (int64_t)lanes)));
    int picks[2 * MAX_LANES];
    for (int i = 0; i < 2 * lanes; i++) {
        picks[i] = (i / 2) + (i % 2 * lanes);
    }
    for (int i = 0; i < stage->results.count; i++) {
        Value halves[2];
        for (int j = 0; j < 2; j++) {
            const Expr *value = expr_substitute(pool, stage->values.items[i], points[j]);
            halves[j] = loop_splat(lowering->kernel, lower_expr(lowering, value), lanes);
        }
        lower_store(lowering, stage->results.items[i], address, stage->guard,
                    loop_shuffle(lowering->kernel, halves[0], halves[1], picks, 2 * lanes));
    }
    return true;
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
    for (int i = stage->domain.rank - 1; i >= 0; i--) {
        if (nest->unrolled >> i & 1) {
            unroll(lowering, stage, i, &points);
        }
    }
    Sweep sweep = {.loops = stage->steps, .across = -1, .unrolling = nest->unrolling};
    if (nest->has_interior) {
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
        if (nest->unrolled && i + 1 < points.count && store_pair(lowering, nest, point)) {
            i++;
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

// Where masks are dear, only the last block of a row pays for them, a vector at a time.
static void emit_with_tail(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    int across = nest->vectors.dimension;
    const Expr *start = origin[across];
    const Expr *extent = nest->stage->domain.dims[across];
    const Expr *full =
        expr_less(pool, expr_plus(pool, start, nest_block_extent(nest, across) - 1), extent);
    if (expr_is(full, 1)) {
        emit_points(lowering, nest, origin);
        return;
    }
    if (nest->columns == 1 && (expr_is(full, 0) || nest->always_masked)) {
        emit_masked(lowering, nest, origin);
        return;
    }
    lower_if(lowering, full);
    emit_points(lowering, nest, origin);
    lower_else(lowering);
    Nest narrow = *nest;
    narrow.columns = 1;
    if (nest->columns > 1) {
        origin[across] = lower_for_range(lowering, start, extent, nest->vectors.lanes, extent);
    }
    emit_masked(lowering, &narrow, origin);
    tiling_close(lowering, 1 + (nest->columns > 1));
}

static void emit_block(Lowering *lowering, const Nest *nest, const Expr *const *block) {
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
        nest_emit_transposition(lowering, nest, origin);
    } else if (has_tail) {
        emit_with_tail(lowering, nest, origin);
    } else {
        emit_points(lowering, nest, origin);
    }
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
        emit_block(lowering, nest, block);
        lower_end(lowering);
    }
}

void nest_emit(Lowering *lowering, const Nest *nest, const Tiling *tiling, const Expr *tile) {
    bool in_segments = nest->segment_count > 1;
    const Expr *block[MAX_LOOPS];
    int loops = tiling_open_outer(lowering, tiling, tile, nest->blocks.rank - in_segments, block);
    if (in_segments) {
        emit_segments(lowering, nest, tiling, tile, block);
    } else {
        emit_block(lowering, nest, block);
    }
    tiling_close(lowering, loops);
}
