// exp, and the functions that are built on it. Softmax and GELU spend their time here.
#include <math.h>

#include "compiler/loop/math_functions.h"

// exp(x) = 2^n (1 + excess).
typedef struct {
    Value exponent; // an integer whose low bits are n, plus the offset that was asked for
    Value excess;
} Exponential;

// x = high + low, where `low` is NULL or no more than the last bits of `high`.
static Exponential split_exponential(Kernel *kernel, Value high, Value low, int offset) {
    const MathTables *tables = float_format(high->type)->tables;
    Value shift = number(kernel, high, rounding_shift(high->type) + offset);
    Value shifted = times_plus(kernel, high, M_LOG2E, shift);
    Value n = subtract(kernel, shifted, shift);
    Value r = times_plus(kernel, n, -tables->ln2[0], high);
    r = low ? add(kernel, r, times_plus(kernel, n, -tables->ln2[1], low))
            : times_plus(kernel, n, -tables->ln2[1], r);
    Value square = multiply(kernel, r, r);
    Value excess = multiply_add(kernel, square, polynomial(kernel, r, &tables->exp), r);
    return (Exponential){bits_of(kernel, shifted), excess};
}

// Scales in two steps, to reach denormals and infinity. At the lower limit both factors are zero,
// so that the masked entries of a softmax do not underflow, which is slow on some processors.
static Value exp_of_sum(Kernel *kernel, Value high, Value low) {
    ElementType type = high->type;
    int bias = float_format(type)->bias;
    high = float_with(kernel, OP_MAXIMUM, -2 * bias * M_LN2, high);
    high = float_with(kernel, OP_MINIMUM, (bias + 3) * M_LN2, high);
    Exponential parts = split_exponential(kernel, high, low, 2 * bias);
    Value half = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, parts.exponent, 1);
    Value first = power_of_two(kernel, type, half);
    Value second = power_of_two(kernel, type, subtract(kernel, parts.exponent, half));
    return multiply(kernel, multiply_add(kernel, parts.excess, first, first), second);
}

Value math_exp(Kernel *kernel, Value x) {
    return exp_of_sum(kernel, x, NULL);
}

Value math_fast_exp(Kernel *kernel, Value x) {
    int bias = float_format(x->type)->bias;
    // At this limit the scale is zero.
    x = float_with(kernel, OP_MAXIMUM, -bias * M_LN2, x);
    Exponential parts = split_exponential(kernel, x, NULL, bias);
    Value scale = power_of_two(kernel, x->type, parts.exponent);
    return multiply_add(kernel, parts.excess, scale, scale);
}

Value math_wide_exp(Kernel *kernel, Wide x) {
    double limit = 1.5 * float_format(x.high->type)->bias * M_LN2;
    Value beyond = float_with(kernel, OP_LESS, limit, magnitude(kernel, x.high));
    return exp_of_sum(kernel, x.high, replace(kernel, beyond, 0, x.low));
}

// (exp(x) - 1) * 2^offset, for an x whose exponential is a normal number once it is so scaled.
static Value scaled_expm1(Kernel *kernel, Value x, int offset) {
    Exponential parts = split_exponential(kernel, x, NULL, float_format(x->type)->bias + offset);
    Value scale = power_of_two(kernel, x->type, parts.exponent);
    Value rest = with_float(kernel, OP_SUBTRACT, scale, ldexp(1, offset));
    return multiply_add(kernel, parts.excess, scale, rest);
}

// Below minus this, exp(x) is lost beside 1.
static double negligible_exponent(Value x) {
    return (float_format(x->type)->fraction_bits + 4) * M_LN2;
}

Value math_expm1(Kernel *kernel, Value x) {
    Value limited = float_with(kernel, OP_MAXIMUM, -negligible_exponent(x), x);
    limited = float_with(kernel, OP_MINIMUM, (float_format(x->type)->bias + 2) * M_LN2, limited);
    Value result = with_float(kernel, OP_MULTIPLY, scaled_expm1(kernel, limited, -2), 4);
    Value tiny = with_float(kernel, OP_LESS, magnitude(kernel, x), 0x1p-60);
    return loop_select(kernel, tiny, x, result);
}

static Value with_sign_of(Kernel *kernel, Value result, Value x) {
    Value size = magnitude(kernel, result);
    return flip_sign(kernel, size, sign_bit(kernel, x));
}

Value math_tanh(Kernel *kernel, Value x) {
    Value a = float_with(kernel, OP_MINIMUM, negligible_exponent(x) / 2, magnitude(kernel, x));
    Value e = scaled_expm1(kernel, add(kernel, a, a), 0);
    Value result = divide(kernel, e, with_float(kernel, OP_ADD, e, 2));
    return flip_sign(kernel, result, sign_bit(kernel, x));
}

// erfc(a) for a >= 0. Both sides of the last division are scaled up, so that it alone underflows.
static Value erfc_of_magnitude(Kernel *kernel, Value a) {
    enum { HEADROOM = 60 };
    const FloatFormat *format = float_format(a->type);
    a = float_with(kernel, OP_MINIMUM, a->type == ELEMENT_F32 ? 10.1 : 27.3, a);
    Value u = divide(kernel, a, with_float(kernel, OP_ADD, a, 2));
    Value series = polynomial(kernel, with_float(kernel, OP_ADD, u, -0.5), &format->tables->erfc);
    series = multiply(kernel, u, series);
    Wide square = wide_product(kernel, a, negate(kernel, a));
    Exponential parts = split_exponential(kernel, square.high, square.low, format->bias + HEADROOM);
    Value excess = add(kernel, parts.excess, multiply_add(kernel, parts.excess, series, series));
    Value scale = power_of_two(kernel, a->type, parts.exponent);
    Value divisor =
        times_plus(kernel, a, ldexp(2, HEADROOM), number(kernel, a, ldexp(1, HEADROOM)));
    return divide(kernel, multiply_add(kernel, excess, scale, scale), divisor);
}

Value math_erfc(Kernel *kernel, Value x) {
    Value tail = erfc_of_magnitude(kernel, magnitude(kernel, x));
    Value negative = with_float(kernel, OP_LESS, x, 0);
    return loop_select(kernel, negative, float_with(kernel, OP_SUBTRACT, 2, tail), tail);
}

Value math_erf(Kernel *kernel, Value x) {
    const Coefficients *coefficients = &float_format(x->type)->tables->erf;
    Value a = magnitude(kernel, x);
    if (x->type == ELEMENT_F32) {
        a = float_with(kernel, OP_MINIMUM, 4, a);
        Value exponent = multiply_add(kernel, a, polynomial(kernel, a, coefficients), a);
        return with_sign_of(kernel, scaled_expm1(kernel, negate(kernel, exponent), 0), x);
    }
    Value series = polynomial(kernel, multiply(kernel, a, a), coefficients);
    Value near = multiply_add(kernel, a, series, a);
    Value far = float_with(kernel, OP_SUBTRACT, 1, erfc_of_magnitude(kernel, a));
    Value is_near = with_float(kernel, OP_LESS, a, 1);
    return with_sign_of(kernel, loop_select(kernel, is_near, near, far), x);
}
