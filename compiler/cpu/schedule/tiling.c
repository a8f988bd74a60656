#include "compiler/cpu/schedule/tiling.h"

#include "base/integer.h"

Tiling tiling_whole(Shape shape) {
    return (Tiling){shape, -1, 0};
}

// Tiles of equal length, and none left short if that is easily had.
static int64_t even_length(int64_t extent, int64_t wanted) {
    int64_t length = ceil_divide(extent, ceil_divide(extent, wanted));
    for (int64_t divisor = length; divisor > larger(length * 2 / 3, length - 256); divisor--) {
        if (extent % divisor == 0) {
            return divisor;
        }
    }
    return length;
}

Tiling tiling_of(Shape shape, int64_t points) {
    points = larger(points, 1);
    for (int i = shape.rank - 1; i >= 0; i--) {
        const Expr *extent = shape.dims[i];
        if (!expr_is_constant(extent)) {
            return (Tiling){shape, i, points};
        }
        if (extent->value > points) {
            return (Tiling){shape, i, even_length(extent->value, points)};
        }
        points /= larger(extent->value, 1);
    }
    return tiling_whole(shape);
}

Tiling tiling_choose(ExprPool *pool, Chooser *chooser, const char *name, Tiling guess,
                     int64_t most) {
    int64_t guessed = larger(tiling_points(&guess), 1);
    int64_t near = smaller(guessed, INT32_MAX);
    int64_t sizes[] = {near / 2, near * 2, near / 4, near * 4, near / 16, near * 16};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        Tiling tiling = tiling_of(guess.shape, smaller(sizes[i], most));
        sizes[i] = tiling_points(&tiling);
    }
    most = smaller(most, shape_count(pool, guess.shape)->max);
    int64_t points = choose_in_range(chooser, name, guessed, 1, most, sizes, COUNT_OF(sizes));
    return points == guessed ? guess : tiling_of(guess.shape, points);
}

static Shape grid_of(ExprPool *pool, const Tiling *tiling) {
    Shape grid = {tiling->split + 1,
                  NEW_ARRAY(expr_pool_arena(pool), const Expr *, tiling->split + 1)};
    for (int i = 0; i < grid.rank; i++) {
        grid.dims[i] =
            expr_ceil_divide(pool, tiling->shape.dims[i], i == tiling->split ? tiling->length : 1);
    }
    return grid;
}

const Expr *tiling_count(ExprPool *pool, const Tiling *tiling) {
    return shape_count(pool, grid_of(pool, tiling));
}

int64_t tiling_points(const Tiling *tiling) {
    int first = tiling->split + 1;
    int64_t inner = shape_estimate((Shape){tiling->shape.rank - first, tiling->shape.dims + first});
    return first ? inner * tiling->length : inner;
}

const Expr **tiling_start(ExprPool *pool, const Tiling *tiling, const Expr *tile) {
    const Expr **cell = shape_position(pool, grid_of(pool, tiling), tile);
    const Expr **start = NEW_ARRAY(expr_pool_arena(pool), const Expr *, tiling->shape.rank);
    for (int i = 0; i < tiling->shape.rank; i++) {
        start[i] = i > tiling->split
                       ? expr_size(pool, 0)
                       : expr_times(pool, cell[i], i == tiling->split ? tiling->length : 1);
    }
    return start;
}

int tiling_open_outer(Lowering *lowering, const Tiling *tiling, const Expr *tile, int rank,
                      const Expr **position) {
    ExprPool *pool = lowering->pool;
    const Expr **start = tiling_start(pool, tiling, tile);
    int loops = 0;
    for (int i = 0; i < rank; i++) {
        const Expr *extent = tiling->shape.dims[i];
        if (i < tiling->split || (i == tiling->split && tiling->length == 1) ||
            expr_is(extent, 1)) {
            if (tiling->opens_when_empty && extent->min < 1) {
                lower_for(lowering, expr_minimum(pool, extent, expr_size(pool, 1)));
                loops++;
            }
            position[i] = lower_wrap_position(lowering, lower_expr(lowering, start[i]), extent);
            continue;
        }
        if (i == tiling->split) {
            const Expr *end = expr_minimum(pool, expr_plus(pool, start[i], tiling->length), extent);
            position[i] = lower_for_range(lowering, start[i], end, 1, extent);
        } else {
            position[i] = lower_for(lowering, extent);
        }
        loops++;
    }
    return loops;
}

int tiling_open(Lowering *lowering, const Tiling *tiling, const Expr *tile, const Expr **position) {
    return tiling_open_outer(lowering, tiling, tile, tiling->shape.rank, position);
}

void tiling_close(Lowering *lowering, int loops) {
    for (int i = 0; i < loops; i++) {
        lower_end(lowering);
    }
}
