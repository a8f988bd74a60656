#include "compiler/loop/math_terms.h"

#include <math.h>

static const FloatFormat F32_FORMAT = {ELEMENT_U32, 23, 127, &F32_TABLES};
static const FloatFormat F64_FORMAT = {ELEMENT_U64, 52, 1023, &F64_TABLES};

const FloatFormat *float_format(ElementType type) {
    return type == ELEMENT_F64 ? &F64_FORMAT : &F32_FORMAT;
}

Value sign_bit(Kernel *kernel, Value a) {
    int64_t sign = a->type == ELEMENT_F64 ? INT64_MIN : INT32_MIN;
    return with_integer(kernel, OP_AND, bits_of(kernel, a), sign);
}

Value flip_sign(Kernel *kernel, Value a, Value sign) {
    return loop_bitcast(kernel, a->type, loop_binary(kernel, OP_XOR, bits_of(kernel, a), sign));
}

Value power_of_two(Kernel *kernel, ElementType type, Value exponent) {
    int places = float_format(type)->fraction_bits;
    return loop_bitcast(kernel, type, with_integer(kernel, OP_SHIFT_LEFT, exponent, places));
}

double rounding_shift(ElementType type) {
    return ldexp(1.5, float_format(type)->fraction_bits);
}

Value polynomial(Kernel *kernel, Value x, const Coefficients *coefficients) {
    Value sum = number(kernel, x, coefficients->items[coefficients->count - 1]);
    for (int i = coefficients->count - 2; i >= 0; i--) {
        sum = multiply_add(kernel, sum, x, number(kernel, x, coefficients->items[i]));
    }
    return sum;
}

Value odd_series(Kernel *kernel, Value x, const Coefficients *coefficients) {
    Value square = multiply(kernel, x, x);
    Value rest = multiply(kernel, square, polynomial(kernel, square, coefficients));
    return multiply_add(kernel, x, rest, x);
}

Value across_lanes(Kernel *kernel, Op op, Value a) {
    int *lanes = NEW_ARRAY(kernel->arena, int, a->lanes);
    for (int i = 0; i < a->lanes; i++) {
        lanes[i] = i;
    }
    while (a->lanes > 1) {
        int half = (a->lanes + 1) / 2;
        Value low = loop_shuffle(kernel, a, a, lanes, half);
        Value high = loop_shuffle(kernel, a, a, lanes + a->lanes - half, half);
        a = loop_binary(kernel, op, low, high);
    }
    return a;
}

Wide wide_sum(Kernel *kernel, Value a, Value b) {
    Value high = add(kernel, a, b);
    return (Wide){high, add(kernel, subtract(kernel, a, high), b)};
}

// Two halves whose products with other such halves are exact, but for the last bit of two lows.
static Wide split(Kernel *kernel, Value a) {
    int64_t low_bits = (int64_t)1 << ((float_format(a->type)->fraction_bits / 2) + 1);
    Value bits = with_integer(kernel, OP_AND, bits_of(kernel, a), -low_bits);
    Value high = loop_bitcast(kernel, a->type, bits);
    return (Wide){high, subtract(kernel, a, high)};
}

Wide wide_product(Kernel *kernel, Value a, Value b) {
    Value high = multiply(kernel, a, b);
    Value low = negate(kernel, high);
    if (kernel->has.fused_multiply_add) {
        return (Wide){high, multiply_add(kernel, a, b, low)};
    }
    Wide x = split(kernel, a);
    Wide y = split(kernel, b);
    low = multiply_add(kernel, x.high, y.high, low);
    low = multiply_add(kernel, x.high, y.low, low);
    low = multiply_add(kernel, x.low, y.high, low);
    return (Wide){high, multiply_add(kernel, x.low, y.low, low)};
}

Wide wide_constant(Kernel *kernel, ElementType type, const double parts[2]) {
    Value high = loop_float(kernel, type, parts[0]);
    return (Wide){high, loop_float(kernel, type, parts[1])};
}

Wide wide_add(Kernel *kernel, Wide a, Value b) {
    Wide sum = wide_sum(kernel, a.high, b);
    return (Wide){sum.high, add(kernel, sum.low, a.low)};
}

Wide wide_multiply(Kernel *kernel, Wide a, Wide b) {
    Wide product = wide_product(kernel, a.high, b.high);
    Value low = multiply_add(kernel, a.high, b.low, product.low);
    return (Wide){product.high, multiply_add(kernel, a.low, b.high, low)};
}
