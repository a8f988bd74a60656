#include "compiler/import/decompose/fourier.h"

#include "compiler/import/decompose/complex.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/reduction.h"

// Small factors are taken together up to the first. A prime past the second needs a convolution.
enum { PREFERRED_RADIX = 8, MAX_RADIX = 127 };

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
    return build_shape(builder, (Integers){&length, 1});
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
        Shape table = build_shape(builder, (Integers){(int64_t[]){radix, done * radix}, 2});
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

// Bluestein's method: a convolution with a chirp, by transforms whose length is a power of two.
static Array transform_by_convolution(Builder *builder, Array array, int axis, int64_t length) {
    ExprPool *pool = builder->pool;
    ElementType type = array.real->type;
    int64_t padded = 1;
    while (padded < (2 * length) - 1) {
        padded *= 2;
    }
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

Array build_real_fourier(Builder *builder, Tensor *tensor, int axis, int64_t length) {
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
    Shape shape = build_shape_with(builder, array.real->shape, axis, size);
    const Expr **position = build_indices(builder, shape);
    const Expr *mirrored = LESS(SUBTRACT(size, position[axis]), position[axis]);
    position[axis] = MINIMUM(position[axis], SUBTRACT(size, position[axis]));
    Number value = build_read_array(builder, array, position);
    value = number_select(pool, mirrored, complex_conjugate(pool, value), value);
    return build_fourier(builder, build_map_array(builder, shape, value), axis, length, true).real;
}
