#include "compiler/import/decompose/fourier.h"

#include "base/integer.h"
#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/complex.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/last_axis.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/sizes.h"

// Small factors are taken together up to the first. A prime past the second needs a convolution.
enum { PREFERRED_RADIX = 8, MAX_RADIX = 127, MIN_PAIRED_LENGTH = 4 };
// So that the roots of its convolution are numbered within 31 bits.
enum { MAX_DYNAMIC_LENGTH = 1 << 27 };

// `value` times `factor` over a size.
static const Expr *scaled_down(ExprPool *pool, const Expr *value, double factor, const Expr *size) {
    return expr_is_constant(size)
               ? TIMES(value, factor / (double)size->value)
               : TIMES(DIVIDE(value, expr_convert(pool, value->type, size)), factor);
}

// exp(-2 pi i numerator / period), where the numerator is below the period.
static Number unit_root(ExprPool *pool, ElementType type, const Expr *numerator,
                        const Expr *period) {
    // The nearest quarter turn is taken out exactly, which keeps the angle and its error small.
    const Expr *fourfold = expr_times(pool, numerator, 4);
    const Expr *quarters = DIVIDE(ADD(fourfold, DIVIDE(period, expr_size(pool, 2))), period);
    const Expr *rest = SUBTRACT(fourfold, MULTIPLY(quarters, period));
    const Expr *angle = scaled_down(pool, expr_convert(pool, type, rest), -M_PI_2, period);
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
            build_map_array(builder, table, unit_root(pool, array.real->type, turn, span));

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

// The length of a transform that needs no convolution.
typedef struct {
    const Expr *size;
    const Expr *passes; // NULL if the size is static; otherwise it is 2 to the power of this
} EasyLength;

static EasyLength smooth_length_from(Builder *builder, int64_t least) {
    int64_t unit = 1;
    while (PREFERRED_RADIX * unit <= least) {
        unit *= 2;
    }
    return (EasyLength){expr_size(builder->pool, round_up(least, unit))};
}

// No polynomial gives a power of two, so it is read back.
static EasyLength power_of_two_from(Builder *builder, const Expr *least) {
    ExprPool *pool = builder->pool;
    const Expr *below = MAXIMUM(expr_plus(pool, least, -1), expr_size(pool, 1));
    const Expr *passes =
        FROM(WORD_BITS, UNARY(LEADING_ZEROS, expr_convert(pool, ELEMENT_I32, below)));
    const Expr *half = BINARY(SHIFT_LEFT, CONSTANT(passes, 1), PLUS(passes, -1));
    EasyLength length = {
        expr_times(pool, build_read_count(builder, build_scalar(builder, half)), 2)};
    length.passes = build_read_count(builder, build_scalar(builder, passes));
    return length;
}

// The index whose lowest `bits` bits are those of `index`, read backwards.
static const Expr *reversed_bits(ExprPool *pool, const Expr *index, const Expr *bits) {
    const Expr *word = expr_convert(pool, ELEMENT_U32, index);
    for (int span = 1; span < WORD_BITS; span *= 2) {
        uint32_t mask = UINT32_MAX / ((1U << span) + 1);
        const Expr *high = WITH(AND, WITH(SHIFT_RIGHT_LOGICAL, word, span), mask);
        word = OR(high, WITH(SHIFT_LEFT, WITH(AND, word, mask), span));
    }
    const Expr *spare = FROM(WORD_BITS, expr_convert(pool, ELEMENT_U32, bits));
    return expr_convert(pool, ELEMENT_INDEX, BINARY(SHIFT_RIGHT_LOGICAL, word, spare));
}

static Array reshaped(Builder *builder, Array array, Shape shape) {
    Array result = {build_reshape(builder, array.real, shape)};
    result.imaginary = build_reshape(builder, array.imaginary, shape);
    return result;
}

// Pease's passes, which differ only in their roots, so that one loop runs any number of them. Each
// makes the two halves of a row from its even and odd entries.
static Array transform_in_loop(Builder *builder, Array array, int axis, EasyLength length) {
    ExprPool *pool = builder->pool;
    Shape shape = array.real->shape;
    const Expr *half = DIVIDE(length.size, expr_size(pool, 2));
    const Expr *outer = shape_count(pool, shape_part(shape, 0, axis));
    const Expr *inner = shape_count(pool, shape_part(shape, axis + 1, shape.rank));
    Shape whole = shape_of(builder->graph, 3, (const Expr *[]){outer, length.size, inner});
    Shape halves =
        shape_of(builder->graph, 4, (const Expr *[]){outer, expr_size(pool, 2), half, inner});
    Shape line = shape_part(halves, 2, 3);
    Array roots = build_map_array(
        builder, line,
        unit_root(pool, array.real->type, build_indices(builder, line)[0], length.size));
    const Expr **at = build_indices(builder, halves);
    const Expr *place = reversed_bits(pool, ADD(MULTIPLY(at[1], half), at[2]), length.passes);
    array = reshaped(builder, array, whole);
    array = build_map_array(
        builder, halves, build_read_array(builder, array, (const Expr *[]){at[0], place, at[3]}));

    OpenLoop loop = build_loop_begin(builder, length.passes, tensors_of_array(builder, array));
    const Expr *left = SUBTRACT(expr_plus(pool, length.passes, -1), loop.counter);
    const Expr *turn = expr_convert(pool, ELEMENT_I32, at[2]);
    turn = AND(turn, BINARY(SHIFT_LEFT, CONSTANT(turn, -1), expr_convert(pool, ELEMENT_I32, left)));
    turn = expr_convert(pool, ELEMENT_INDEX, turn);
    array = reshaped(builder, (Array){loop.carried.items[0], loop.carried.items[1]}, whole);
    const Expr *pair[] = {at[0], expr_times(pool, at[2], 2), at[3]};
    Number even = build_read_array(builder, array, pair);
    pair[1] = expr_plus(pool, pair[1], 1);
    Number odd = build_read_array(builder, array, pair);
    odd = complex_multiply(pool, odd, build_read_array(builder, roots, &turn));
    odd = number_select(pool, LESS(at[1], expr_size(pool, 1)), odd, complex_negate(pool, odd));
    array = build_map_array(builder, halves, complex_add(pool, even, odd));
    TensorList parts = build_loop_end(builder, &loop, tensors_of_array(builder, array));
    return reshaped(builder, (Array){parts.items[0], parts.items[1]}, shape);
}

static Array transform_easy(Builder *builder, Array array, int axis, EasyLength length) {
    return length.passes ? transform_in_loop(builder, array, axis, length)
                         : transform_smooth(builder, array, axis, length.size->value);
}

// exp(-pi i k^2 / length).
static Number chirp(ExprPool *pool, ElementType type, const Expr *k, const Expr *length) {
    const Expr *wide = expr_convert(pool, ELEMENT_U64, k);
    const Expr *period = expr_times(pool, length, 2);
    const Expr *turn =
        expr_remainder(pool, MULTIPLY(wide, wide), expr_convert(pool, ELEMENT_U64, period));
    return unit_root(pool, type, expr_convert(pool, ELEMENT_INDEX, turn), period);
}

// Bluestein's method: a convolution with a chirp, by transforms of an easy length.
static Array transform_by_convolution(Builder *builder, Array array, int axis, const Expr *length) {
    ExprPool *pool = builder->pool;
    ElementType type = array.real->type;
    const Expr *least = expr_plus(pool, expr_times(pool, length, 2), -1);
    EasyLength padded = expr_is_constant(least) ? smooth_length_from(builder, least->value)
                                                : power_of_two_from(builder, least);
    Shape line = shape_of(builder->graph, 1, &padded.size);
    const Expr *k = build_indices(builder, line)[0];
    const Expr *distance = MINIMUM(k, SUBTRACT(line.dims[0], k));
    Number zero = {expr_constant(pool, type, 0), expr_constant(pool, type, 0)};
    Number tap = complex_conjugate(pool, chirp(pool, type, distance, length));
    Array taps =
        build_map_array(builder, line, number_select(pool, LESS(distance, length), tap, zero));
    Array filter = transform_easy(builder, taps, 0, padded);

    Shape shape = array.real->shape;
    Shape wide = build_shape_with(builder, shape, axis, line.dims[0]);
    const Expr **at = build_indices(builder, wide);
    Number factor = complex_conjugate(pool, build_read_array(builder, taps, &at[axis]));
    Number value = complex_multiply(pool, build_read_array(builder, array, at), factor);
    value = number_select(pool, LESS(at[axis], length), value, zero);
    array = transform_easy(builder, build_map_array(builder, wide, value), axis, padded);

    // An inverse transform is the conjugate of the transform of the conjugate.
    value = complex_multiply(pool, build_read_array(builder, array, at),
                             build_read_array(builder, filter, &at[axis]));
    array = build_map_array(builder, wide, complex_conjugate(pool, value));
    array = transform_easy(builder, array, axis, padded);
    at = build_indices(builder, shape);
    value = complex_multiply(pool, build_read_array(builder, array, at),
                             build_read_array(builder, taps, &at[axis]));
    value.real = scaled_down(pool, value.real, 1, padded.size);
    value.imaginary = scaled_down(pool, value.imaginary, -1, padded.size);
    return build_map_array(builder, shape, value);
}

static Array transform_dynamic(Builder *builder, Array array, int axis, const Expr *length) {
    ExprPool *pool = builder->pool;
    Shape shape = array.real->shape;
    build_check(builder, LESS_EQUAL(length, expr_size(pool, MAX_DYNAMIC_LENGTH)),
                "the FFT has length {0}, and the limit for a dynamic length is 2^27",
                (ExprList){&length, 1});
    EasyLength power = power_of_two_from(builder, length);
    Block *outer = builder->graph->block;
    int symbols = builder->graph->symbol_count;
    Block *blocks[2];
    blocks[0] = build_enter_block(builder, (TensorList){0});
    blocks[0]->yields =
        tensors_of_array(builder, transform_by_convolution(builder, array, axis, length));
    blocks[1] = build_enter_block(builder, (TensorList){0});
    Shape even = build_shape_with(builder, shape, axis, power.size);
    array = build_map_array(builder, even,
                            build_read_array(builder, array, build_indices(builder, even)));
    array = transform_in_loop(builder, array, axis, power);
    array = build_map_array(builder, shape,
                            build_read_array(builder, array, build_indices(builder, shape)));
    blocks[1]->yields = tensors_of_array(builder, array);
    builder->graph->block = outer;
    TensorList parts = build_choice(builder, EQUAL(power.size, length), blocks, symbols)->results;
    return (Array){parts.items[0], parts.items[1]};
}

static Array transform(Builder *builder, Array array, int axis, const Expr *length) {
    if (!expr_is_constant(length)) {
        return transform_dynamic(builder, array, axis, length);
    }
    return is_smooth(length->value) ? transform_smooth(builder, array, axis, length->value)
                                    : transform_by_convolution(builder, array, axis, length);
}

Array build_fourier(Builder *builder, Array array, int axis, const Expr *length, bool inverse) {
    ExprPool *pool = builder->pool;
    Shape shape = build_shape_with(builder, array.real->shape, axis, length);
    array.real = build_conform(builder, array.real, shape);
    array.imaginary = array.imaginary ? build_conform(builder, array.imaginary, shape)
                                      : build_zeros(builder, array.real->type, shape);
    if (length->max <= 1) {
        return array;
    }
    // Swapping the parts before and after turns the transform into its inverse.
    array = inverse ? (Array){array.imaginary, array.real} : array;
    array = transform(builder, array, axis, length);
    if (!inverse) {
        return array;
    }
    Number value = build_read_array(builder, array, build_indices(builder, shape));
    const Expr *count = expr_convert(pool, value.real->type, length);
    return build_map_array(builder, shape,
                           (Number){DIVIDE(value.imaginary, count), DIVIDE(value.real, count)});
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
        builder, line,
        unit_root(pool, own.real->type, build_indices(builder, line)[0], expr_size(pool, length)));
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
    pairs = build_fourier(builder, pairs, axis, half, false);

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
    pairs = build_fourier(builder, pairs, axis, half, true);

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
    Array whole =
        build_fourier(builder, (Array){tensor}, axis, expr_size(builder->pool, length), false);
    const Expr *kept = expr_size(builder->pool, length ? (length / 2) + 1 : 0);
    Shape shape = build_shape_with(builder, tensor->shape, axis, kept);
    return build_map_array(builder, shape,
                           build_read_array(builder, whole, build_indices(builder, shape)));
}

Tensor *build_inverse_real_fourier(Builder *builder, Array array, int axis, const Expr *size) {
    ExprPool *pool = builder->pool;
    const Expr *kept = expr_plus(pool, DIVIDE(size, expr_size(pool, 2)), 1);
    build_equal_size(builder, array.real->shape.dims[axis], expr_is(size, 0) ? size : kept);
    if (expr_is_constant(size) && takes_pairs(size->value)) {
        return inverse_real_by_pairs(builder, array, axis, size->value);
    }
    Shape shape = build_shape_with(builder, array.real->shape, axis, size);
    const Expr **position = build_indices(builder, shape);
    const Expr *mirrored = LESS(SUBTRACT(size, position[axis]), position[axis]);
    position[axis] = MINIMUM(position[axis], SUBTRACT(size, position[axis]));
    Number value = build_read_array(builder, array, position);
    value = number_select(pool, mirrored, complex_conjugate(pool, value), value);
    return build_fourier(builder, build_map_array(builder, shape, value), axis, size, true).real;
}
