#include "compiler/loop/arithmetic.h"

#include <math.h>

#include "base/integer.h"
#include "compiler/graph/expr.h"
#include "compiler/loop/arithmetic_half.h"
#include "compiler/loop/math_functions.h"

static bool is_half(ElementType type) {
    return type == ELEMENT_F16 || type == ELEMENT_BF16;
}

ElementType loop_value_type(ElementType type) {
    return is_half(type) ? ELEMENT_F32 : type;
}

ElementType loop_storage_type(ElementType type) {
    if (type == ELEMENT_I1) {
        return ELEMENT_U8;
    }
    return is_half(type) ? ELEMENT_U16 : type;
}

Value loop_from_storage(Kernel *kernel, ElementType type, Value stored) {
    return is_half(type) ? half_widen(kernel, type, stored) : loop_convert(kernel, type, stored);
}

Value loop_to_storage(Kernel *kernel, ElementType type, Value value) {
    return is_half(type) ? half_narrow(kernel, type, value)
                         : loop_convert(kernel, loop_storage_type(type), value);
}

// --- Conversions ---

// Where a conversion to index saturates.
static int64_t index_limit(const Kernel *kernel) {
    return kernel->has.index_bits == 32 ? (int64_t)1 << 30 : INDEX_LIMIT;
}

static Value integer_to_index(Kernel *kernel, Value a) {
    int64_t limit = index_limit(kernel);
    if (ldexp(1, element_info(a->type)->bits) > (double)limit) {
        a = with_integer(kernel, OP_MINIMUM, a, limit);
        a = element_is_signed(a->type) ? with_integer(kernel, OP_MAXIMUM, a, -limit) : a;
    }
    return loop_convert(kernel, ELEMENT_INDEX, a);
}

static Value float_to_integer(Kernel *kernel, ElementType type, Value a) {
    bool is_signed = element_is_signed(type);
    int value_bits = element_info(type)->bits - is_signed;
    double limit = ldexp(1, value_bits);
    if (kernel->has.saturates && value_bits >= 31) {
        return loop_convert(kernel, type, a);
    }
    if (kernel->has.saturates) {
        Value whole = loop_convert(kernel, ELEMENT_I32, a);
        whole = with_integer(kernel, OP_MAXIMUM, whole, is_signed ? (int64_t)-limit : 0);
        whole = with_integer(kernel, OP_MINIMUM, whole, (int64_t)limit - 1);
        return loop_narrow_exactly(kernel, type, whole);
    }
    // This maximum turns a NaN into the lower limit.
    Value inside = with_float(kernel, OP_MAXIMUM, a, is_signed ? -limit : 0);
    if (is_signed) {
        inside = replace(kernel, is_nan(kernel, a), 0, inside);
    }
    if (value_bits <= float_format(a->type)->fraction_bits) {
        inside = with_float(kernel, OP_MINIMUM, inside, limit - 1);
        return value_bits < 31
                   ? loop_narrow_exactly(kernel, type, loop_convert(kernel, ELEMENT_I32, inside))
                   : loop_convert(kernel, type, inside);
    }
    Value converted = loop_convert(kernel, type, inside);
    Value largest = loop_constant(kernel, type, UINT64_MAX >> (64 - value_bits));
    return loop_select(kernel, with_float(kernel, OP_LESS, inside, limit), converted, largest);
}

// The i32 that float_to_integer narrowed to `a`, which therefore equals it; or else `a`. Quantised
// layers widen such a byte again at once, and vectors are slow to narrow.
static Value before_narrowing(Value a) {
    bool narrows = a->kind == LOOP_APPLY && a->op == OP_CONVERT && a->immediate == LOOP_EXACT;
    return narrows ? a->operands[0] : a;
}

static Value convert(Kernel *kernel, ElementType type, ElementType from, Value a) {
    if (type == from) {
        return a;
    }
    if (is_half(type)) {
        a = element_is_float(from) ? a : loop_convert(kernel, ELEMENT_F32, a);
        return element_info(from)->bits <= 8 ? a : half_round(kernel, type, a);
    }
    if (type == ELEMENT_INDEX) {
        ElementType wide = index_limit(kernel) > INT32_MAX ? ELEMENT_I64 : ELEMENT_I32;
        return integer_to_index(kernel,
                                element_is_float(from) ? float_to_integer(kernel, wide, a) : a);
    }
    if (element_is_float(from) && !element_is_float(type) && type != ELEMENT_I1) {
        return float_to_integer(kernel, type, a);
    }
    return loop_convert(kernel, type, before_narrowing(a));
}

static Value bitcast(Kernel *kernel, ElementType type, ElementType from, Value a) {
    if (type == from) {
        return a;
    }
    Value stored = loop_bitcast(kernel, loop_storage_type(type), loop_to_storage(kernel, from, a));
    return loop_from_storage(kernel, type, stored);
}

// --- i1 ---

// Each operation as a machine operation on operands that may be inverted. With none, the result is
// the first operand.
static const struct {
    Op op;
    bool inverts[2];
} LOGIC[OP_LEADING_ZEROS + 1] = {
    [OP_ADD] = {OP_OR},
    [OP_SUBTRACT] = {OP_XOR},
    [OP_MULTIPLY] = {OP_AND},
    [OP_DIVIDE] = {OP_OR, {false, true}},
    [OP_REMAINDER] = {OP_AND, {false, true}},
    [OP_MAXIMUM] = {OP_OR},
    [OP_MINIMUM] = {OP_AND},
    [OP_EQUAL] = {OP_EQUAL},
    [OP_NOT_EQUAL] = {OP_NOT_EQUAL},
    [OP_LESS] = {OP_AND, {true, false}},
    [OP_LESS_EQUAL] = {OP_OR, {true, false}},
    [OP_AND] = {OP_AND},
    [OP_OR] = {OP_OR},
    [OP_XOR] = {OP_XOR},
    [OP_NOT] = {.inverts = {true}},
    [OP_SHIFT_LEFT] = {OP_AND, {false, true}},
    [OP_SHIFT_RIGHT_LOGICAL] = {OP_AND, {false, true}},
    [OP_LEADING_ZEROS] = {.inverts = {true}},
};

static Value compute_logic(Kernel *kernel, Op op, const Value *operands) {
    Value a = LOGIC[op].inverts[0] ? loop_unary(kernel, OP_NOT, operands[0]) : operands[0];
    if (LOGIC[op].op < OP_ADD) {
        return a;
    }
    Value b = LOGIC[op].inverts[1] ? loop_unary(kernel, OP_NOT, operands[1]) : operands[1];
    return loop_binary(kernel, LOGIC[op].op, a, b);
}

// --- Integers ---

static Value divide_indices(Kernel *kernel, Op op, Value a, Value b) {
    b = b->kind == LOOP_CONSTANT ? loop_index(kernel, larger(b->immediate, 1))
                                 : with_integer(kernel, OP_MAXIMUM, b, 1);
    Value negative = with_integer(kernel, OP_LESS, loop_binary(kernel, OP_REMAINDER, a, b), 0);
    Value truncated = loop_binary(kernel, op, a, b);
    Value correction = op == OP_DIVIDE ? loop_index(kernel, -1) : b;
    return loop_select(kernel, negative, add(kernel, truncated, correction), truncated);
}

// Divides by 1 in place of 0 and -1, which could trap, and then puts the result right.
static Value divide_integers(Kernel *kernel, Op op, Value a, Value b) {
    bool is_signed = element_is_signed(a->type);
    if (b->kind == LOOP_CONSTANT && b->immediate != 0 && b->immediate != -1) {
        return loop_binary(kernel, op, a, b);
    }
    Value by_zero = with_integer(kernel, OP_EQUAL, b, 0);
    Value by_minus_one = is_signed ? with_integer(kernel, OP_EQUAL, b, -1) : by_zero;
    Value unsafe = loop_binary(kernel, OP_OR, by_zero, by_minus_one);
    Value divisor = loop_select(kernel, unsafe, loop_integer(kernel, b->type, 1), b);
    Value result = loop_binary(kernel, op, a, divisor);
    if (op == OP_REMAINDER) {
        return loop_select(kernel, by_zero, a, result);
    }
    if (is_signed) {
        result = loop_select(kernel, by_minus_one, negate(kernel, a), result);
    }
    return loop_select(kernel, by_zero, loop_integer(kernel, a->type, -1), result);
}

static Value shift(Kernel *kernel, Op op, Value a, Value amount) {
    int width = element_info(a->type)->bits;
    Value inside = with_integer(kernel, OP_EQUAL, with_integer(kernel, OP_AND, amount, -width), 0);
    if (op == OP_SHIFT_RIGHT_ARITHMETIC) {
        amount = loop_select(kernel, inside, amount, loop_integer(kernel, a->type, width - 1));
        return loop_binary(kernel, op, a, amount);
    }
    Value kept = loop_select(kernel, inside, loop_integer(kernel, a->type, -1),
                             loop_integer(kernel, a->type, 0));
    return loop_binary(kernel, OP_AND, loop_binary(kernel, op, a, amount), kept);
}

static Value compute_integer(Kernel *kernel, Op op, const Value *operands) {
    Value a = operands[0];
    if (op_info(op)->arity == 1) {
        return op == OP_ABS && !element_is_signed(a->type) ? a : loop_unary(kernel, op, a);
    }
    if (op == OP_DIVIDE || op == OP_REMAINDER) {
        return a->type == ELEMENT_INDEX ? divide_indices(kernel, op, a, operands[1])
                                        : divide_integers(kernel, op, a, operands[1]);
    }
    if (op >= OP_SHIFT_LEFT && op <= OP_SHIFT_RIGHT_ARITHMETIC) {
        return shift(kernel, op, a, operands[1]);
    }
    return loop_binary(kernel, op, a, operands[1]);
}

// --- Floats ---

// The machine's maximum and minimum give their second operand on a tie or a NaN.
static Value limit_by_constant(Kernel *kernel, Op op, Value a, Value constant) {
    double limit = element_to_double(constant->type, (Scalar)constant->immediate);
    if (isnan(limit)) {
        return loop_splat(kernel, constant, (int)larger(a->lanes, constant->lanes));
    }
    if (limit != 0 || (signbit(limit) != 0) == (op == OP_MAXIMUM)) {
        return loop_binary(kernel, op, constant, a);
    }
    Value wins = op == OP_MAXIMUM ? loop_binary(kernel, OP_LESS_EQUAL, a, constant)
                                  : loop_binary(kernel, OP_LESS_EQUAL, constant, a);
    return loop_select(kernel, wins, constant, a);
}

// The machine's operation in both orders gives both operands where they are zeros or unordered.
// The or of their bits is NaN if either is, and only its sign may be wrong.
static Value extreme(Kernel *kernel, Op op, Value a, Value b) {
    if (kernel->has.exact_extremes) {
        return loop_exact_extreme(kernel, op, a, b);
    }
    if (a->kind == LOOP_CONSTANT || b->kind == LOOP_CONSTANT) {
        return b->kind == LOOP_CONSTANT ? limit_by_constant(kernel, op, a, b)
                                        : limit_by_constant(kernel, op, b, a);
    }
    Value first = bits_of(kernel, loop_binary(kernel, op, a, b));
    Value second = bits_of(kernel, loop_binary(kernel, op, b, a));
    Value either = loop_bitcast(kernel, a->type, loop_binary(kernel, OP_OR, first, second));
    if (op == OP_MINIMUM) {
        return either;
    }
    Value differing = loop_bitcast(kernel, a->type, loop_binary(kernel, OP_XOR, first, second));
    return flip_sign(kernel, either, sign_bit(kernel, differing));
}

static Value fast_max(Kernel *kernel, Value a, Value b) {
    return (kernel->has.exact_extremes ? loop_exact_extreme : loop_binary)(kernel, OP_MAXIMUM, a,
                                                                           b);
}

// Dividing by zero or a power of two is the same as multiplying by its reciprocal. That is faster,
// and Mesa takes a division by a constant zero to be undefined.
static Value divide_floats(Kernel *kernel, Value a, Value b) {
    double divisor = element_to_double(b->type, (Scalar)b->immediate);
    int exponent = 0;
    bool is_power = fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
    if (b->kind != LOOP_CONSTANT || (!is_power && divisor != 0)) {
        return divide(kernel, a, b);
    }
    double reciprocal = is_power ? 1 / divisor : copysign(INFINITY, divisor);
    return multiply(kernel, a, loop_splat(kernel, number(kernel, b, reciprocal), b->lanes));
}

static Value round_even(Kernel *kernel, Value a) {
    if (kernel->has.rounds_f64 || a->type != ELEMENT_F64) {
        return loop_unary(kernel, OP_ROUND_EVEN, a);
    }
    Value whole = loop_unary(kernel, OP_FLOOR, magnitude(kernel, a));
    Value rest = subtract(kernel, magnitude(kernel, a), whole);
    Value half = with_float(kernel, OP_MULTIPLY, whole, 0.5);
    Value odd = loop_binary(kernel, OP_LESS, loop_unary(kernel, OP_FLOOR, half), half);
    Value up = loop_select(kernel, odd, float_with(kernel, OP_LESS_EQUAL, 0.5, rest),
                           float_with(kernel, OP_LESS, 0.5, rest));
    Value rounded = loop_select(kernel, up, with_float(kernel, OP_ADD, whole, 1), whole);
    return flip_sign(kernel, rounded, sign_bit(kernel, a));
}

static const struct {
    Value (*unary)(Kernel *kernel, Value a);
    Value (*binary)(Kernel *kernel, Value a, Value b);
    bool exact; // its result needs no rounding
} FLOAT_OPS[] = {
    [OP_DIVIDE] = {.binary = divide_floats},
    [OP_REMAINDER] = {.binary = math_fmod, .exact = true},
    [OP_NEGATE] = {.exact = true},
    [OP_ABS] = {.exact = true},
    [OP_FLOOR] = {.exact = true},
    [OP_CEIL] = {.exact = true},
    [OP_ROUND_EVEN] = {round_even, .exact = true},
    [OP_RSQRT] = {math_rsqrt},
    [OP_CBRT] = {math_cbrt},
    [OP_EXP] = {math_exp},
    [OP_EXPM1] = {math_expm1},
    [OP_LOG] = {math_log},
    [OP_LOG1P] = {math_log1p},
    [OP_POWER] = {.binary = math_power},
    [OP_SIN] = {math_sin},
    [OP_COS] = {math_cos},
    [OP_TAN] = {math_tan},
    [OP_ATAN2] = {.binary = math_atan2},
    [OP_TANH] = {math_tanh},
    [OP_ERF] = {math_erf},
    [OP_ERFC] = {math_erfc},
    [OP_FAST_MAX] = {.binary = fast_max},
    [OP_FAST_EXP] = {math_fast_exp},
};

// An f32 has enough bits that rounding its result to f16 gives the same.
static Value compute_in_f16(Kernel *kernel, Op op, const Value *operands) {
    Value a = loop_convert(kernel, ELEMENT_F16, operands[0]);
    Value b = op == OP_SQRT ? NULL : loop_convert(kernel, ELEMENT_F16, operands[1]);
    return loop_convert(kernel, ELEMENT_F32, loop_apply(kernel, op, ELEMENT_F16, a, b, NULL));
}

static Value compute_float(Kernel *kernel, Op op, ElementType type, const Value *operands) {
    if (type == ELEMENT_F16 && kernel->has.computes_f16 && (op <= OP_DIVIDE || op == OP_SQRT)) {
        return compute_in_f16(kernel, op, operands);
    }
    if (op == OP_MAXIMUM || op == OP_MINIMUM) {
        return extreme(kernel, op, operands[0], operands[1]);
    }
    Value result = NULL;
    if (FLOAT_OPS[op].unary) {
        result = FLOAT_OPS[op].unary(kernel, operands[0]);
    } else if (FLOAT_OPS[op].binary) {
        result = FLOAT_OPS[op].binary(kernel, operands[0], operands[1]);
    } else {
        int arity = op_info(op)->arity;
        result = loop_apply(kernel, op, loop_value_type(type), operands[0],
                            arity > 1 ? operands[1] : NULL, arity > 2 ? operands[2] : NULL);
    }
    return is_half(type) && !FLOAT_OPS[op].exact ? half_round(kernel, type, result) : result;
}

Value loop_compute(Kernel *kernel, Op op, ElementType type, ElementType from,
                   const Value *operands) {
    if (op == OP_SELECT) {
        return loop_select(kernel, operands[0], operands[1], operands[2]);
    }
    if (op == OP_CODE) {
        return operands[0];
    }
    if (op == OP_CONVERT || op == OP_BITCAST) {
        return op == OP_CONVERT ? convert(kernel, type, from, operands[0])
                                : bitcast(kernel, type, from, operands[0]);
    }
    if (from == ELEMENT_I1) {
        return compute_logic(kernel, op, operands);
    }
    if (op_is_comparison(op)) {
        return loop_binary(kernel, op, operands[0], operands[1]);
    }
    return element_is_float(type) ? compute_float(kernel, op, type, operands)
                                  : compute_integer(kernel, op, operands);
}
