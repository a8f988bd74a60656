// The words in which arithmetic and the math functions are written. Each emits loop IR, so an
// argument list holds at most one of them. A number takes the type of the value beside it.
#pragma once

#include "compiler/loop/loop.h"
#include "compiler/loop/math_tables.h"

typedef struct {
    ElementType bits_type; // the unsigned integer of its width
    int fraction_bits;
    int bias;
    const MathTables *tables;
} FloatFormat;

// Of f32 or f64.
const FloatFormat *float_format(ElementType type);

static inline Value number(Kernel *kernel, Value like, double value) {
    return loop_float(kernel, like->type, value);
}

static inline Value add(Kernel *kernel, Value a, Value b) {
    return loop_binary(kernel, OP_ADD, a, b);
}

static inline Value subtract(Kernel *kernel, Value a, Value b) {
    return loop_binary(kernel, OP_SUBTRACT, a, b);
}

static inline Value multiply(Kernel *kernel, Value a, Value b) {
    return loop_binary(kernel, OP_MULTIPLY, a, b);
}

static inline Value divide(Kernel *kernel, Value a, Value b) {
    return loop_binary(kernel, OP_DIVIDE, a, b);
}

static inline Value multiply_add(Kernel *kernel, Value a, Value b, Value c) {
    return loop_apply(kernel, OP_MULTIPLY_ADD, a->type, a, b, c);
}

static inline Value negate(Kernel *kernel, Value a) {
    return loop_unary(kernel, OP_NEGATE, a);
}

static inline Value magnitude(Kernel *kernel, Value a) {
    return loop_unary(kernel, OP_ABS, a);
}

// a OP b, where b is a float or an integer.
static inline Value with_float(Kernel *kernel, Op op, Value a, double b) {
    return loop_binary(kernel, op, a, number(kernel, a, b));
}

static inline Value with_integer(Kernel *kernel, Op op, Value a, int64_t b) {
    return loop_binary(kernel, op, a, loop_integer(kernel, a->type, b));
}

// a OP b, where a is a float. A maximum or minimum of this form keeps a NaN.
static inline Value float_with(Kernel *kernel, Op op, double a, Value b) {
    return loop_binary(kernel, op, number(kernel, b, a), b);
}

static inline Value times_plus(Kernel *kernel, Value a, double factor, Value addend) {
    return multiply_add(kernel, a, number(kernel, a, factor), addend);
}

static inline Value is_nan(Kernel *kernel, Value a) {
    return loop_binary(kernel, OP_NOT_EQUAL, a, a);
}

// `value` where the condition holds, and `otherwise` elsewhere.
static inline Value replace(Kernel *kernel, Value condition, double value, Value otherwise) {
    return loop_select(kernel, condition, number(kernel, otherwise, value), otherwise);
}

static inline Value bits_of(Kernel *kernel, Value a) {
    return loop_bitcast(kernel, float_format(a->type)->bits_type, a);
}

// A float's sign bit, left in its place in an integer.
Value sign_bit(Kernel *kernel, Value a);
// Negates `a` where `sign`, which is like a sign_bit, is set.
Value flip_sign(Kernel *kernel, Value a, Value sign);
// The float of `type` whose biased exponent is the low bits of `exponent`, and whose fraction is 0.
Value power_of_two(Kernel *kernel, ElementType type, Value exponent);
// Adding this to a float of modest size rounds it to an integer, which is then its low bits.
double rounding_shift(ElementType type);
Value polynomial(Kernel *kernel, Value x, const Coefficients *coefficients);
// x + x^3 P(x^2).
Value odd_series(Kernel *kernel, Value x, const Coefficients *coefficients);
// Combines the lanes into one, with an `op` that repeats do not affect.
Value across_lanes(Kernel *kernel, Op op, Value a);

// A number of nearly twice the precision: `low` is no more than the last bits of `high`.
typedef struct {
    Value high, low;
} Wide;

// Exact, if `a` is a multiple of the last place of `b`, as it is where |a| >= |b|.
Wide wide_sum(Kernel *kernel, Value a, Value b);
Wide wide_product(Kernel *kernel, Value a, Value b);
Wide wide_constant(Kernel *kernel, ElementType type, const double parts[2]);
// On the same condition as wide_sum. The low part only gathers the errors.
Wide wide_add(Kernel *kernel, Wide a, Value b);
Wide wide_multiply(Kernel *kernel, Wide a, Wide b);
