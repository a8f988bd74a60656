#include "compiler/import/decompose/fourier.h"

#include "base/integer.h"
#include "compiler/import/decompose/complex.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/reduction.h"

// Small factors are taken together up to the first. A prime past the second needs a convolution.
enum { PREFERRED_RADIX = 8, MAX_RADIX = 127, MIN_PAIRED_LENGTH = 4 };

// exp(-2 pi i numerator / period), where the numerator is below the period.
static Number unit_root(ExprPool *pool, ElementType type, const Expr *numerator, int64_t period) {
    // The nearest quarter turn is taken out exactly, which keeps the angle and its error small.
    const Expr *quarters = DIVIDE(expr_plus(pool, expr_times(pool, numerator, 4), period / 2),
                                  expr_size(pool, period));
    const Expr *rest = SUBTRACT(expr_times(pool, numerator, 4), expr_times(pool, quarters, period));
    const Expr *angle = TIMES(expr_convert(pool, type, rest), -M_PI_2 / (double)period);
    Number root = {UNARY(COS, angle), UNARY(SIN, angle)};
    const Expr *one = expr_size(pool, 1);
    const Expr *odd = EQUAL(expr_remainder(pool, quarters, expr_size(pool, 2)), one);
    root = number_select(pool, odd, (Number){root.imaginary, NEGATE(root.real)}, root);
    const Expr *opposite = LESS(one, expr_remainder(pool, quarters, expr_size(pool, 4)));
    return number_select(pool, opposite, complex_negate(pool, root), root);
}

static Shape line_shape(Builder *builder, int64_t length) {
    return build_shape(builder, INTEGER_LIST(length));
}

// 0 if the length has no factor that one pass can take.
static int64_t next_radix(int64_t length) {
    for (int64_t radix = PREFERRED_RADIX; radix > 1; radix--) {
        if (length % radix == 0) {
            return radix;
        }
    }
    for (int64_t radix = PREFERRED_RADIX + 1; radix <= MAX_RADIX; radix++) {
        if (length % radix == 0) {
            return radix;
        }
    }
    return 0;
}

static bool is_smooth(int64_t length) {
    for (int64_t radix = next_radix(length); radix; radix = next_radix(length)) {
        length /= radix;
    }
    return length == 1;
}

// Stockham's passes. Before each, runs of `done` entries are transforms of that length.
static Array transform_smooth(Builder *builder, Array array, int axis, int64_t length) {
    ExprPool *pool = builder->pool;
    Shape shape = array.real->shape;
    for (int64_t done = 1, radix = next_radix(length); radix; radix = next_radix(length / done)) {
        const Expr *span = expr_size(pool, done * radix);
        Shape table = build_shape(builder, INTEGER_LIST(radix, done * radix));
        const Expr **entry = build_indices(builder, table);
        const Expr *turn = expr_remainder(pool, MULTIPLY(entry[0], entry[1]), span);
        Array roots =
            build_map_array(builder, table, unit_root(pool, array.real->type, turn, done * radix));

        Shape steps = line_shape(builder, radix);
        const Expr *step = build_steps(builder, steps)[0];
        const Expr **position = build_indices(builder, shape);
        const Expr *out = position[axis];
        position[axis] = ADD(ADD(expr_times(pool, DIVIDE(out, span), done),
                                 expr_remainder(pool, out, expr_size(pool, done))),
                             expr_times(pool, step, length / radix));
        Number root = build_read_array(builder, roots,
                                       (const Expr *[]){step, expr_remainder(pool, out, span)});
        array = build_sum(builder, shape, steps,
                          complex_multiply(pool, build_read_array(builder, array, position), root));
        done *= radix;
    }
    return array;
}

// exp(-pi i k^2 / length).
static Number chirp(ExprPool *pool, ElementType type, const Expr *k, int64_t length) {
    const Expr *wide = expr_convert(pool, ELEMENT_U64, k);
    const Expr *turn =
        expr_remainder(pool, MULTIPLY(wide, wide), expr_integer(pool, ELEMENT_U64, 2 * length));
    return unit_root(pool, type, expr_convert(pool, ELEMENT_INDEX, turn), 2 * length);
}

// Bluestein's method: a convolution with a chirp, by transforms whose length is a power of two
// times one radix.
static Array transform_by_convolution(Builder *builder, Array array, int axis, int64_t length) {
    ExprPool *pool = builder->pool;
    ElementType type = array.real->type;
    int64_t unit = 1;
    while (PREFERRED_RADIX * unit < 2 * length) {
        unit *= 2;
    }
    int64_t padded = round_up((2 * length) - 1, unit);
    Shape line = line_shape(builder, padded);
    const Expr *k = build_indices(builder, line)[0];
    const Expr *distance = MINIMUM(k, SUBTRACT(line.dims[0], k));
    Number zero = {expr_constant(pool, type, 0), expr_constant(pool, type, 0)};
    Number tap = complex_conjugate(pool, chirp(pool, type, distance, length));
    Array taps = build_map_array(
        builder, line, number_select(pool, LESS(distance, expr_size(pool, length)), tap, zero));
    Array filter = transform_smooth(builder, taps, 0, padded);

    Shape shape = array.real->shape;
    Shape wide = build_shape_with(builder, shape, axis, line.dims[0]);
    const Expr **at = build_indices(builder, wide);
    Number factor = complex_conjugate(pool, build_read_array(builder, taps, &at[axis]));
    Number value = complex_multiply(pool, build_read_array(builder, array, at), factor);
    value = number_select(pool, LESS(at[axis], expr_size(pool, length)), value, zero);
    array = transform_smooth(builder, build_map_array(builder, wide, value), axis, padded);

    // An inverse transform is the conjugate of the transform of the conjugate.
    value = complex_multiply(pool, build_read_array(builder, array, at),
                             build_read_array(builder, filter, &at[axis]));
    array = build_map_array(builder, wide, complex_conjugate(pool, value));
    array = transform_smooth(builder, array, axis, padded);
    at = build_indices(builder, shape);
    value = complex_multiply(pool, build_read_array(builder, array, at),
                             build_read_array(builder, taps, &at[axis]));
    double scale = 1 / (double)padded;
    return build_map_array(builder, shape,
                           (Number){TIMES(value.real, scale), TIMES(value.imaginary, -scale)});
}

Array build_fourier(Builder *builder, Array array, int axis, int64_t length, bool inverse) {
    ExprPool *pool = builder->pool;
    Shape shape = build_shape_with(builder, array.real->shape, axis, expr_size(pool, length));
    array.real = build_conform(builder, array.real, shape);
    array.imaginary = array.imaginary ? build_conform(builder, array.imaginary, shape)
                                      : build_zeros(builder, array.real->type, shape);
    if (length <= 1) {
        return array;
    }
    // Swapping the parts before and after turns the transform into its inverse.
    array = inverse ? (Array){array.imaginary, array.real} : array;
    array = is_smooth(length) ? transform_smooth(builder, array, axis, length)
                              : transform_by_convolution(builder, array, axis, length);
    if (!inverse) {
        return array;
    }
    Number value = build_read_array(builder, array, build_indices(builder, shape));
    return build_map_array(builder, shape,
                           (Number){WITH(DIVIDE, value.imaginary, (double)length),
                                    WITH(DIVIDE, value.real, (double)length)});
}

// A real transform of even length is a complex one of half that length, over pairs of neighbours.
static bool takes_pairs(int64_t length) {
    return length % 2 == 0 && length >= MIN_PAIRED_LENGTH;
}

// Entry k of either of those transforms, from entries k and length / 2 - k of the other.
static Number untangle(Builder *builder, Number own, Number mirrored, const Expr *k, int64_t length,
                       bool inverse) {
    ExprPool *pool = builder->pool;
    Shape line = line_shape(builder, (length / 2) + 1);
    Array roots = build_map_array(
        builder, line, unit_root(pool, own.real->type, build_indices(builder, line)[0], length));
    Number root = build_read_array(builder, roots, &k);
    Number turned = {root.imaginary, inverse ? root.real : NEGATE(root.real)};
    mirrored = complex_conjugate(pool, mirrored);
    Number odd = complex_multiply(pool, turned, complex_subtract(pool, own, mirrored));
    Number sum = complex_add(pool, complex_add(pool, own, mirrored), odd);
    return (Number){TIMES(sum.real, 0.5), TIMES(sum.imaginary, 0.5)};
}

static Number read_along(Builder *builder, Array array, const Expr **position, int axis,
                         const Expr *place) {
    int rank = array.real->shape.rank;
    return build_read_array(builder, array,
                            build_position_with(builder, rank, position, axis, place));
}

static Array real_by_pairs(Builder *builder, Tensor *tensor, int axis, int64_t length) {
    ExprPool *pool = builder->pool;
    const Expr *half = expr_size(pool, length / 2);
    tensor = build_conform(builder, tensor,
                           build_shape_with(builder, tensor->shape, axis, expr_size(pool, length)));
    Shape shape = build_shape_with(builder, tensor->shape, axis, half);
    const Expr **at = build_indices(builder, shape);
    at[axis] = expr_times(pool, at[axis], 2);
    Array pairs = {build_view(builder, tensor, shape, at)};
    at[axis] = expr_plus(pool, at[axis], 1);
    pairs.imaginary = build_view(builder, tensor, shape, at);
    pairs = build_fourier(builder, pairs, axis, length / 2, false);

    shape = build_shape_with(builder, shape, axis, expr_plus(pool, half, 1));
    at = build_indices(builder, shape);
    const Expr *k = at[axis];
    Number first = read_along(builder, pairs, at, axis, expr_size(pool, 0));
    Number own = number_select(pool, LESS(k, half), build_read_array(builder, pairs, at), first);
    Number mirrored = number_select(pool, LESS(expr_size(pool, 0), k),
                                    read_along(builder, pairs, at, axis, SUBTRACT(half, k)), first);
    return build_map_array(builder, shape, untangle(builder, own, mirrored, k, length, false));
}

static Tensor *inverse_real_by_pairs(Builder *builder, Array array, int axis, int64_t length) {
    ExprPool *pool = builder->pool;
    const Expr *half = expr_size(pool, length / 2);
    Shape shape = build_shape_with(builder, array.real->shape, axis, half);
    const Expr **at = build_indices(builder, shape);
    const Expr *k = at[axis];
    Number sides[] = {build_read_array(builder, array, at),
                      read_along(builder, array, at, axis, SUBTRACT(half, k))};
    for (int i = 0; i < 2; i++) {
        // The imaginary parts of the first and the last entry do not count.
        const Expr *zero = CONSTANT(sides[i].real, 0);
        sides[i].imaginary = SELECT(LESS(expr_size(pool, 0), k), sides[i].imaginary, zero);
    }
    Array pairs =
        build_map_array(builder, shape, untangle(builder, sides[0], sides[1], k, length, true));
    pairs = build_fourier(builder, pairs, axis, length / 2, true);

    shape = build_shape_with(builder, shape, axis, expr_size(pool, length));
    at = build_indices(builder, shape);
    const Expr *two = expr_size(pool, 2);
    Number pair = read_along(builder, pairs, at, axis, DIVIDE(at[axis], two));
    const Expr *even = LESS(expr_remainder(pool, at[axis], two), expr_size(pool, 1));
    return graph_map(builder->graph, shape, SELECT(even, pair.real, pair.imaginary));
}

Array build_real_fourier(Builder *builder, Tensor *tensor, int axis, int64_t length) {
    if (takes_pairs(length)) {
        return real_by_pairs(builder, tensor, axis, length);
    }
    Array whole = build_fourier(builder, (Array){tensor}, axis, length, false);
    const Expr *kept = expr_size(builder->pool, length ? (length / 2) + 1 : 0);
    Shape shape = build_shape_with(builder, tensor->shape, axis, kept);
    return build_map_array(builder, shape,
                           build_read_array(builder, whole, build_indices(builder, shape)));
}

Tensor *build_inverse_real_fourier(Builder *builder, Array array, int axis, int64_t length) {
    ExprPool *pool = builder->pool;
    const Expr *size = expr_size(pool, length);
    build_equal_size(builder, array.real->shape.dims[axis],
                     expr_size(pool, length ? (length / 2) + 1 : 0));
    if (takes_pairs(length)) {
        return inverse_real_by_pairs(builder, array, axis, length);
    }
    Shape shape = build_shape_with(builder, array.real->shape, axis, size);
    const Expr **position = build_indices(builder, shape);
    const Expr *mirrored = LESS(SUBTRACT(size, position[axis]), position[axis]);
    position[axis] = MINIMUM(position[axis], SUBTRACT(size, position[axis]));
    Number value = build_read_array(builder, array, position);
    value = number_select(pool, mirrored, complex_conjugate(pool, value), value);
    return build_fourier(builder, build_map_array(builder, shape, value), axis, length, true).real;
}
