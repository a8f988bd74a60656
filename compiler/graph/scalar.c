#include "compiler/graph/scalar.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/graph/expr.h"

Scalar scalar_wrap(ElementType type, uint64_t bits) {
    const ElementInfo *info = element_info(type);
    int spare = 64 - info->bits;
    if (info->kind == KIND_SIGNED) {
        return (Scalar)((int64_t)(bits << spare) >> spare);
    }
    return bits << spare >> spare;
}

Scalar scalar_load(ElementType type, const void *data, int64_t position) {
    int bytes = element_info(type)->bytes;
    uint64_t bits = 0;
    memcpy(&bits, (const uint8_t *)data + (position * bytes), (size_t)bytes);
    return type == ELEMENT_I1 ? bits != 0 : scalar_wrap(type, bits);
}

void scalar_store(ElementType type, void *data, int64_t position, Scalar value) {
    int bytes = element_info(type)->bytes;
    memcpy((uint8_t *)data + (position * bytes), &value, (size_t)bytes);
}

static Scalar compare(Op op, ElementType type, Scalar a, Scalar b) {
    bool equal = a == b;
    bool less = element_is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
    if (element_is_float(type)) {
        equal = element_to_double(type, a) == element_to_double(type, b);
        less = element_to_double(type, a) < element_to_double(type, b);
    }
    if (op == OP_EQUAL || op == OP_NOT_EQUAL) {
        return equal == (op == OP_EQUAL);
    }
    return less || (equal && op == OP_LESS_EQUAL);
}

// --- Conversions ---

static Scalar float_to_integer(ElementType type, double value) {
    if (isnan(value)) {
        return 0;
    }
    if (type == ELEMENT_INDEX) {
        return (Scalar)(int64_t)fmax(fmin(value, (double)INDEX_LIMIT), (double)-INDEX_LIMIT);
    }
    bool is_signed = element_is_signed(type);
    int value_bits = element_info(type)->bits - is_signed;
    uint64_t largest = UINT64_MAX >> (64 - value_bits);
    double limit = ldexp(1, value_bits);
    if (value >= limit) {
        return largest;
    }
    if (!is_signed) {
        return value > 0 ? (uint64_t)value : 0;
    }
    return value <= -limit ? ~largest : (Scalar)(int64_t)value;
}

// An integer reaches a 16-bit float by way of f32, as it does in XLA.
static Scalar integer_to_float(ElementType type, bool is_signed, Scalar value) {
    if (type == ELEMENT_F64) {
        return element_from_double(type, is_signed ? (double)(int64_t)value : (double)value);
    }
    return element_from_double(type, is_signed ? (float)(int64_t)value : (float)value);
}

static Scalar convert(ElementType type, ElementType from, Scalar value) {
    if (type == from) {
        return value;
    }
    if (element_is_float(from)) {
        double number = element_to_double(from, value);
        if (type == ELEMENT_I1) {
            return number != 0;
        }
        return element_is_float(type) ? element_from_double(type, number)
                                      : float_to_integer(type, number);
    }
    if (element_is_float(type)) {
        return integer_to_float(type, element_is_signed(from), value);
    }
    if (type == ELEMENT_INDEX && element_is_signed(from)) {
        return (Scalar)larger(smaller((int64_t)value, INDEX_LIMIT), -INDEX_LIMIT);
    }
    if (type == ELEMENT_INDEX) {
        return value < (Scalar)INDEX_LIMIT ? value : (Scalar)INDEX_LIMIT;
    }
    return type == ELEMENT_I1 ? value != 0 : scalar_wrap(type, value);
}

// --- Floats, computed in double and rounded once ---

static double add(double a, double b) {
    return a + b;
}

static double subtract(double a, double b) {
    return a - b;
}

static double multiply(double a, double b) {
    return a * b;
}

static double divide(double a, double b) {
    return a / b;
}

static double maximum(double a, double b) {
    if (isnan(a) || isnan(b)) {
        return NAN;
    }
    return a > b || (a == b && signbit(b)) ? a : b;
}

static double minimum(double a, double b) {
    return isnan(a) || isnan(b) ? NAN : -maximum(-a, -b);
}

static double reciprocal_root(double a) {
    return 1 / sqrt(a);
}

static const struct {
    double (*unary)(double);
    double (*binary)(double, double);
} FLOAT_FUNCTIONS[] = {
    [OP_ADD] = {NULL, add},
    [OP_SUBTRACT] = {NULL, subtract},
    [OP_MULTIPLY] = {NULL, multiply},
    [OP_DIVIDE] = {NULL, divide},
    [OP_REMAINDER] = {NULL, fmod},
    [OP_MAXIMUM] = {NULL, maximum},
    [OP_MINIMUM] = {NULL, minimum},
    [OP_FLOOR] = {floor},
    [OP_CEIL] = {ceil},
    [OP_ROUND_EVEN] = {rint},
    [OP_SQRT] = {sqrt},
    [OP_RSQRT] = {reciprocal_root},
    [OP_CBRT] = {cbrt},
    [OP_EXP] = {exp},
    [OP_EXPM1] = {expm1},
    [OP_LOG] = {log},
    [OP_LOG1P] = {log1p},
    [OP_POWER] = {NULL, pow},
    [OP_SIN] = {sin},
    [OP_COS] = {cos},
    [OP_TAN] = {tan},
    [OP_ATAN2] = {NULL, atan2},
    [OP_TANH] = {tanh},
    [OP_ERF] = {erf},
    [OP_ERFC] = {erfc},
    [OP_FAST_MAX] = {NULL, maximum},
    [OP_FAST_EXP] = {exp},
};

static double compute_float(Op op, ElementType type, const Scalar *operands) {
    double a = element_to_double(type, operands[0]);
    if (FLOAT_FUNCTIONS[op].unary) {
        return FLOAT_FUNCTIONS[op].unary(a);
    }
    double b = element_to_double(type, operands[1]);
    return op == OP_MULTIPLY_ADD ? fma(a, b, element_to_double(type, operands[2]))
                                 : FLOAT_FUNCTIONS[op].binary(a, b);
}

static Scalar apply_float(Op op, ElementType type, const Scalar *operands) {
    if (op == OP_NEGATE || op == OP_ABS) {
        Scalar sign = (Scalar)1 << (element_info(type)->bits - 1);
        return op == OP_NEGATE ? operands[0] ^ sign : operands[0] & ~sign;
    }
    // Processors differ in which NaN they give, and every worker must fold to the same constant.
    double result = compute_float(op, type, operands);
    return element_from_double(type, isnan(result) ? NAN : result);
}

// --- Integers, whose results are yet to be wrapped ---

static uint64_t divide_integers(Op op, ElementType type, Scalar a, Scalar b) {
    bool quotient = op == OP_DIVIDE;
    if (type == ELEMENT_INDEX) {
        int64_t divisor = larger((int64_t)b, 1);
        return (uint64_t)(quotient ? floor_divide((int64_t)a, divisor)
                                   : floor_modulo((int64_t)a, divisor));
    }
    if (b == 0) {
        return quotient ? UINT64_MAX : a;
    }
    if (!element_is_signed(type)) {
        return quotient ? a / b : a % b;
    }
    if ((int64_t)b == -1) {
        return quotient ? -a : 0;
    }
    return (uint64_t)(quotient ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b);
}

static uint64_t shift(Op op, int bits, Scalar a, Scalar amount) {
    int spare = 64 - bits;
    bool all_out = amount >= (Scalar)bits;
    if (op == OP_SHIFT_RIGHT_ARITHMETIC) {
        return (uint64_t)((int64_t)(a << spare) >> spare >> (all_out ? 63 : amount));
    }
    if (all_out) {
        return 0;
    }
    return op == OP_SHIFT_LEFT ? a << amount : a << spare >> spare >> amount;
}

static uint64_t apply_unary_integer(Op op, ElementType type, Scalar a) {
    int spare = 64 - element_info(type)->bits;
    if (op == OP_POPULATION_COUNT) {
        return (uint64_t)__builtin_popcountll(a << spare);
    }
    if (op == OP_LEADING_ZEROS) {
        return (uint64_t)(a ? __builtin_clzll(a << spare) : 64 - spare);
    }
    if (op == OP_NOT) {
        return ~a;
    }
    return op == OP_NEGATE || (element_is_signed(type) && (int64_t)a < 0) ? -a : a;
}

static uint64_t apply_binary_integer(Op op, ElementType type, Scalar a, Scalar b) {
    if (op == OP_OR || (op == OP_ADD && type == ELEMENT_I1)) {
        return a | b;
    }
    if (op == OP_ADD || op == OP_SUBTRACT) {
        return op == OP_ADD ? a + b : a - b;
    }
    if (op == OP_MULTIPLY) {
        return a * b;
    }
    if (op == OP_DIVIDE || op == OP_REMAINDER) {
        return divide_integers(op, type, a, b);
    }
    if (op == OP_MAXIMUM || op == OP_MINIMUM) {
        return compare(OP_LESS, type, a, b) == (op == OP_MINIMUM) ? a : b;
    }
    if (op == OP_AND || op == OP_XOR) {
        return op == OP_AND ? a & b : a ^ b;
    }
    return shift(op, element_info(type)->bits, a, b);
}

Scalar scalar_apply(Op op, ElementType type, ElementType from, const Scalar *operands) {
    if (op == OP_SELECT) {
        return operands[0] ? operands[1] : operands[2];
    }
    if (op == OP_CONVERT) {
        return convert(type, from, operands[0]);
    }
    if (op == OP_BITCAST || op == OP_CODE) {
        return scalar_wrap(type, operands[0]);
    }
    if (op_is_comparison(op)) {
        return compare(op, from, operands[0], operands[1]);
    }
    if (element_is_float(type)) {
        return apply_float(op, type, operands);
    }
    return scalar_wrap(type, op_info(op)->arity == 1
                                 ? apply_unary_integer(op, type, operands[0])
                                 : apply_binary_integer(op, type, operands[0], operands[1]));
}
