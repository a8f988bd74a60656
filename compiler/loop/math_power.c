// Logarithms, powers and roots.
#include <math.h>

#include "compiler/loop/math_functions.h"

// A positive number as 2^exponent (1 + fraction), where 1 + fraction is within sqrt(2) of 1.
typedef struct {
    Value exponent, fraction;
} Decomposed;

// Denormals become normal when they are multiplied by two to this power. Three divides it.
enum { LIFT = 54 };

static Value is_denormal(Kernel *kernel, Value a) {
    return with_float(kernel, OP_LESS, a, ldexp(1, 1 - float_format(a->type)->bias));
}

static Value scale_where(Kernel *kernel, Value condition, Value a, int exponent) {
    return multiply(kernel, a,
                    replace(kernel, condition, ldexp(1, exponent), number(kernel, a, 1)));
}

static Decomposed decompose(Kernel *kernel, Value x) {
    ElementType type = x->type;
    const FloatFormat *format = float_format(type);
    int64_t least = (int64_t)element_from_double(type, M_SQRT1_2);
    Value denormal = is_denormal(kernel, x);
    Value bits = bits_of(kernel, scale_where(kernel, denormal, x, LIFT));
    bits = with_integer(kernel, OP_ADD, bits, (int64_t)element_from_double(type, 1) - least);

    Value biased = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits, format->fraction_bits);
    biased = loop_convert(kernel, type, loop_convert(kernel, ELEMENT_I32, biased));
    Value bias = replace(kernel, denormal, format->bias + LIFT, number(kernel, x, format->bias));
    Value exponent = subtract(kernel, biased, bias);

    bits = with_integer(kernel, OP_AND, bits, ((int64_t)1 << format->fraction_bits) - 1);
    Value significand = loop_bitcast(kernel, type, with_integer(kernel, OP_ADD, bits, least));
    return (Decomposed){exponent, with_float(kernel, OP_SUBTRACT, significand, 1)};
}

// log(x) + correction, which may be NULL. With s = f / (2 + f), 2s is f - sf, which lets the exact
// f lead the sum.
static Value corrected_log(Kernel *kernel, Value x, Value correction) {
    const MathTables *tables = float_format(x->type)->tables;
    Decomposed parts = decompose(kernel, x);
    Value f = parts.fraction;
    Value s = divide(kernel, f, with_float(kernel, OP_ADD, f, 2));
    Value square = multiply(kernel, s, s);
    Value series = polynomial(kernel, square, &tables->log);
    series = multiply_add(kernel, square, series, negate(kernel, f));
    Value small = correction ? times_plus(kernel, parts.exponent, tables->ln2[1], correction)
                             : with_float(kernel, OP_MULTIPLY, parts.exponent, tables->ln2[1]);
    Value sum = add(kernel, f, multiply_add(kernel, s, series, small));
    sum = times_plus(kernel, parts.exponent, tables->ln2[0], sum);

    sum = loop_select(kernel, with_float(kernel, OP_LESS, x, INFINITY), sum, x);
    sum = replace(kernel, with_float(kernel, OP_LESS, x, 0), NAN, sum);
    return replace(kernel, with_float(kernel, OP_EQUAL, x, 0), -INFINITY, sum);
}

Value math_log(Kernel *kernel, Value x) {
    return corrected_log(kernel, x, NULL);
}

Value math_log1p(Kernel *kernel, Value x) {
    Value sum = with_float(kernel, OP_ADD, x, 1);
    Value lost = subtract(kernel, x, with_float(kernel, OP_SUBTRACT, sum, 1));
    Value result = corrected_log(kernel, sum, divide(kernel, lost, sum));
    return loop_select(kernel, with_float(kernel, OP_EQUAL, sum, 1), x, result);
}

// The logarithm of a positive, finite number, with some ten bits more than its type has: a power
// multiplies the error by its own logarithm.
static Wide wide_log(Kernel *kernel, Value x) {
    const MathTables *tables = float_format(x->type)->tables;
    Decomposed parts = decompose(kernel, x);
    Wide divisor = wide_sum(kernel, number(kernel, x, 2), parts.fraction);
    Wide s = {divide(kernel, parts.fraction, divisor.high)};
    Wide back = wide_product(kernel, s.high, divisor.high);
    Value left = subtract(kernel, parts.fraction, back.high);
    left = subtract(kernel, left, multiply_add(kernel, s.high, divisor.low, back.low));
    s.low = divide(kernel, left, divisor.high);

    Wide square = wide_multiply(kernel, s, s);
    Wide cube = wide_multiply(kernel, square, s);
    Value rest = multiply(kernel, square.high, polynomial(kernel, square.high, &tables->wide_log));
    Wide series = wide_add(kernel, wide_constant(kernel, x->type, tables->two_thirds), rest);
    series = wide_multiply(kernel, series, cube);

    Value low = times_plus(kernel, s.low, 2, series.low);
    low = times_plus(kernel, parts.exponent, tables->ln2[1], low);
    Wide sum = {with_float(kernel, OP_MULTIPLY, parts.exponent, tables->ln2[0]), low};
    sum = wide_add(kernel, sum, add(kernel, s.high, s.high));
    sum = wide_add(kernel, sum, series.high);
    return wide_sum(kernel, sum.high, sum.low);
}

// A finite base below zero has no fractional power.
static Value refuse_negative_base(Kernel *kernel, Value x, Value power) {
    Value negative = with_float(kernel, OP_LESS, x, 0);
    negative = loop_binary(kernel, OP_AND, negative, float_with(kernel, OP_LESS, -INFINITY, x));
    return replace(kernel, negative, NAN, power);
}

// Whether a few operations give this power as well.
static bool is_simple_exponent(double y) {
    return (y == floor(y) && y >= -1 && y <= 4) || fabs(y) == 0.5;
}

static Value simple_power(Kernel *kernel, Value x, double y) {
    if (y == 0 || y == 1) {
        return y == 0 ? number(kernel, x, 1) : x;
    }
    if (y >= 2) {
        Value square = multiply(kernel, x, x);
        Value rest = y == 3 ? x : square;
        return y == 2 ? square : multiply(kernel, square, rest);
    }
    if (y != -1) {
        x = refuse_negative_base(kernel, x, loop_unary(kernel, OP_SQRT, magnitude(kernel, x)));
    }
    return y > 0 ? x : float_with(kernel, OP_DIVIDE, 1, x);
}

static Value power_of_magnitude(Kernel *kernel, Value a, Value y) {
    // Past this, only a base of 1 has a power that is neither 0 nor infinite.
    double limit = 0x1p70;
    y = float_with(kernel, OP_MINIMUM, limit, float_with(kernel, OP_MAXIMUM, -limit, y));
    Wide log = wide_log(kernel, a);
    Wide product = wide_product(kernel, log.high, y);
    product.low = multiply_add(kernel, log.low, y, product.low);
    Value result = math_wide_exp(kernel, product);

    // Zero, infinity and NaN give themselves or their reciprocals.
    Value reciprocal = float_with(kernel, OP_DIVIDE, 1, a);
    Value extreme = loop_select(kernel, float_with(kernel, OP_LESS, 0, y), a, y);
    extreme = loop_select(kernel, with_float(kernel, OP_LESS, y, 0), reciprocal, extreme);
    Value positive = float_with(kernel, OP_LESS, 0, a);
    Value ordinary =
        loop_binary(kernel, OP_AND, positive, with_float(kernel, OP_LESS, a, INFINITY));
    return loop_select(kernel, ordinary, result, extreme);
}

static Value has_fraction(Kernel *kernel, Value y) {
    return loop_binary(kernel, OP_LESS, loop_unary(kernel, OP_FLOOR, y), y);
}

Value math_power(Kernel *kernel, Value x, Value y) {
    double exponent = element_to_double(y->type, (Scalar)y->immediate);
    if (y->kind == LOOP_CONSTANT && is_simple_exponent(exponent)) {
        int lanes = y->lanes > x->lanes ? y->lanes : x->lanes;
        return loop_splat(kernel, simple_power(kernel, x, exponent), lanes);
    }
    Value result = power_of_magnitude(kernel, magnitude(kernel, x), y);
    Value fractional = has_fraction(kernel, y);
    Value odd = has_fraction(kernel, with_float(kernel, OP_MULTIPLY, y, 0.5));
    Value negated = flip_sign(kernel, result, sign_bit(kernel, x));
    Value whole = loop_select(kernel, odd, negated, result);
    result = loop_select(kernel, fractional, refuse_negative_base(kernel, x, result), whole);
    result = replace(kernel, with_float(kernel, OP_EQUAL, x, 1), 1, result);
    return replace(kernel, with_float(kernel, OP_EQUAL, y, 0), 1, result);
}

Value math_rsqrt(Kernel *kernel, Value x) {
    return float_with(kernel, OP_DIVIDE, 1, loop_unary(kernel, OP_SQRT, x));
}

// A float's bits are roughly its logarithm, so a third of them is a cube root to within 6%.
static Value guess_cube_root(Kernel *kernel, Value a) {
    const FloatFormat *format = float_format(a->type);
    int dropped = format->fraction_bits - 12;
    Value top = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits_of(kernel, a), dropped);
    top = with_integer(kernel, OP_DIVIDE, loop_convert(kernel, ELEMENT_U32, top), 3);
    top = with_integer(kernel, OP_ADD, top, (int64_t)format->bias * 2 * 4096 / 3);
    top =
        with_integer(kernel, OP_SHIFT_LEFT, loop_convert(kernel, format->bits_type, top), dropped);
    return loop_bitcast(kernel, a->type, top);
}

Value math_cbrt(Kernel *kernel, Value x) {
    Value a = magnitude(kernel, x);
    Value denormal = is_denormal(kernel, a);
    Value lifted = scale_where(kernel, denormal, a, LIFT);
    Value root = guess_cube_root(kernel, lifted);
    for (int step = 0; step < (x->type == ELEMENT_F32 ? 3 : 4); step++) {
        Value quotient = divide(kernel, lifted, multiply(kernel, root, root));
        root = times_plus(kernel, subtract(kernel, quotient, root), 1.0 / 3, root);
    }
    root = scale_where(kernel, denormal, root, -LIFT / 3);
    root = flip_sign(kernel, root, sign_bit(kernel, x));
    root = loop_select(kernel, with_float(kernel, OP_LESS, a, INFINITY), root, x);
    return loop_select(kernel, with_float(kernel, OP_EQUAL, a, 0), x, root);
}
