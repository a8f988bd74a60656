#include "compiler/loop/arithmetic_half.h"

#include <math.h>

#include "compiler/loop/math_terms.h"

enum {
    F16_SIGN = 0x8000,
    F16_INFINITY = 0x7C00,
    F16_LEAST_NORMAL = 0x0400,
    F16_DROPPED_BITS = 13,         // of the fraction of an f32
    F16_REBIAS = (127 - 15) << 23, // between the exponents, in its place in an f32
    F32_INFINITY = 0x7F800000,
    F32_QUIET = 0x00400000,
};

// No step makes an f32 denormal, which a GPU might flush.
static Value widen_f16(Kernel *kernel, Value bits) {
    Value size = with_integer(kernel, OP_AND, bits, F16_SIGN - 1);
    Value moved = with_integer(kernel, OP_SHIFT_LEFT, size, F16_DROPPED_BITS);
    Value normal = with_integer(kernel, OP_ADD, moved, F16_REBIAS);
    Value extreme = with_integer(kernel, OP_OR, moved, F32_INFINITY);
    Value signed_size = loop_bitcast(kernel, ELEMENT_I32, size);
    Value denormal = loop_convert(kernel, ELEMENT_F32, signed_size);
    denormal = bits_of(kernel, with_float(kernel, OP_MULTIPLY, denormal, 0x1p-24));

    Value finite = with_integer(kernel, OP_LESS, signed_size, F16_INFINITY);
    Value result = loop_select(kernel, finite, normal, extreme);
    Value small = with_integer(kernel, OP_LESS, signed_size, F16_LEAST_NORMAL);
    result = loop_select(kernel, small, denormal, result);
    Value sign = with_integer(kernel, OP_SHIFT_LEFT, loop_binary(kernel, OP_XOR, bits, size), 16);
    return loop_bitcast(kernel, ELEMENT_F32, loop_binary(kernel, OP_OR, result, sign));
}

Value half_widen(Kernel *kernel, ElementType type, Value stored) {
    if (type == ELEMENT_F16 && kernel->has.widens_f16) {
        return loop_convert(kernel, ELEMENT_F32, loop_bitcast(kernel, ELEMENT_F16, stored));
    }
    Value bits = loop_convert(kernel, ELEMENT_U32, stored);
    if (type == ELEMENT_F16) {
        return widen_f16(kernel, bits);
    }
    return loop_bitcast(kernel, ELEMENT_F32, with_integer(kernel, OP_SHIFT_LEFT, bits, 16));
}

static Value narrow_f16(Kernel *kernel, Value value) {
    Value a = magnitude(kernel, value);
    Value moved =
        with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits_of(kernel, a), F16_DROPPED_BITS);
    Value normal = with_integer(kernel, OP_SUBTRACT, moved, F16_REBIAS >> F16_DROPPED_BITS);
    Value extreme = with_integer(kernel, OP_AND, moved, F16_SIGN - 1);
    Value denormal = loop_convert(kernel, ELEMENT_I32, with_float(kernel, OP_MULTIPLY, a, 0x1p24));
    denormal = loop_bitcast(kernel, ELEMENT_U32, denormal);

    Value result = loop_select(kernel, with_float(kernel, OP_LESS, a, INFINITY), normal, extreme);
    result = loop_select(kernel, with_float(kernel, OP_LESS, a, 0x1p-14), denormal, result);
    Value sign = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, sign_bit(kernel, value), 16);
    return loop_binary(kernel, OP_OR, result, sign);
}

Value half_narrow(Kernel *kernel, ElementType type, Value value) {
    if (type == ELEMENT_F16 && kernel->has.rounds_to_f16) {
        return loop_bitcast(kernel, ELEMENT_U16, loop_convert(kernel, ELEMENT_F16, value));
    }
    Value bits = type == ELEMENT_F16
                     ? narrow_f16(kernel, value)
                     : with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits_of(kernel, value), 16);
    return loop_convert(kernel, ELEMENT_U16, bits);
}

// Truncates an f64 to f32 and sets the last bit if that lost anything, so that a second rounding
// gives what a single one would.
static Value round_to_odd(Kernel *kernel, Value value) {
    Value nearest = loop_convert(kernel, ELEMENT_F32, value);
    Value wanted = magnitude(kernel, value);
    Value got = magnitude(kernel, loop_convert(kernel, ELEMENT_F64, nearest));
    Value grew = loop_convert(kernel, ELEMENT_U32, loop_binary(kernel, OP_LESS, wanted, got));
    Value lost = loop_convert(kernel, ELEMENT_U32, loop_binary(kernel, OP_NOT_EQUAL, wanted, got));
    Value truncated = subtract(kernel, bits_of(kernel, nearest), grew);
    return loop_bitcast(kernel, ELEMENT_F32, loop_binary(kernel, OP_OR, truncated, lost));
}

static Value round_to_bf16(Kernel *kernel, Value value) {
    Value bits = bits_of(kernel, value);
    Value odd = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits, 16);
    odd = with_integer(kernel, OP_AND, odd, 1);
    Value rounded = add(kernel, with_integer(kernel, OP_ADD, bits, 0x7FFF), odd);
    Value quiet = with_integer(kernel, OP_OR, bits, F32_QUIET);
    rounded = loop_select(kernel, is_nan(kernel, value), quiet, rounded);
    return loop_bitcast(kernel, ELEMENT_F32, with_integer(kernel, OP_AND, rounded, -0x10000));
}

// Scales the last place that f16 has at this size to 1, rounds, and scales back.
static Value round_to_f16(Kernel *kernel, Value value) {
    Value a = flip_sign(kernel, value, sign_bit(kernel, value));
    Value exponent = with_integer(kernel, OP_SHIFT_RIGHT_LOGICAL, bits_of(kernel, a), 23);
    exponent = with_integer(kernel, OP_MAXIMUM, exponent, 127 - 14);
    exponent = with_integer(kernel, OP_SUBTRACT, exponent, 10);
    Value opposite =
        subtract(kernel, loop_integer(kernel, ELEMENT_U32, (int64_t)2 * 127), exponent);
    Value places = multiply(kernel, a, power_of_two(kernel, ELEMENT_F32, opposite));
    places = loop_unary(kernel, OP_ROUND_EVEN, places);
    Value rounded = multiply(kernel, places, power_of_two(kernel, ELEMENT_F32, exponent));
    rounded = replace(kernel, float_with(kernel, OP_LESS, 65504, rounded), INFINITY, rounded);
    return flip_sign(kernel, rounded, sign_bit(kernel, value));
}

Value half_round(Kernel *kernel, ElementType type, Value value) {
    value = value->type == ELEMENT_F64 ? round_to_odd(kernel, value) : value;
    if (type == ELEMENT_BF16) {
        return round_to_bf16(kernel, value);
    }
    if (kernel->has.rounds_to_f16) {
        return loop_convert(kernel, ELEMENT_F32, loop_convert(kernel, ELEMENT_F16, value));
    }
    return round_to_f16(kernel, value);
}
