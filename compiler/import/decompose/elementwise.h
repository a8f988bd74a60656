// Functions of single numbers, real or complex, as expressions.
#pragma once

#include "compiler/import/decompose/builder.h"

typedef enum {
    // Of two numbers.
    FUNCTION_ADD,
    FUNCTION_SUBTRACT,
    FUNCTION_MULTIPLY,
    FUNCTION_DIVIDE,
    FUNCTION_REMAINDER,
    FUNCTION_MAXIMUM,
    FUNCTION_MINIMUM,
    FUNCTION_POWER,
    FUNCTION_ATAN2,
    FUNCTION_AND,
    FUNCTION_OR,
    FUNCTION_XOR,
    FUNCTION_SHIFT_LEFT,
    FUNCTION_SHIFT_RIGHT_LOGICAL,
    FUNCTION_SHIFT_RIGHT_ARITHMETIC,
    FUNCTION_MULTIPLY_HIGH,
    FUNCTION_NEXT_AFTER,
    FUNCTION_POLYGAMMA,
    FUNCTION_ZETA,
    // Of one.
    FUNCTION_NOT,
    FUNCTION_POPULATION_COUNT,
    FUNCTION_LEADING_ZEROS,
    FUNCTION_NEGATE,
    FUNCTION_ABS,
    FUNCTION_SIGN,
    FUNCTION_FLOOR,
    FUNCTION_CEIL,
    FUNCTION_ROUND_EVEN,
    FUNCTION_ROUND_AWAY,
    FUNCTION_SQUARE,
    FUNCTION_SQRT,
    FUNCTION_RSQRT,
    FUNCTION_CBRT,
    FUNCTION_EXP,
    FUNCTION_EXPM1,
    FUNCTION_LOG,
    FUNCTION_LOG1P,
    FUNCTION_LOGISTIC,
    FUNCTION_SIN,
    FUNCTION_COS,
    FUNCTION_TAN,
    FUNCTION_ASIN,
    FUNCTION_ACOS,
    FUNCTION_ATAN,
    FUNCTION_SINH,
    FUNCTION_COSH,
    FUNCTION_TANH,
    FUNCTION_ASINH,
    FUNCTION_ACOSH,
    FUNCTION_ATANH,
    FUNCTION_ERF,
    FUNCTION_ERFC,
    FUNCTION_ERF_INVERSE,
    FUNCTION_LGAMMA,
    FUNCTION_DIGAMMA,
    FUNCTION_BESSEL_I1E,
    FUNCTION_IS_FINITE,
    FUNCTION_IS_INFINITE,
    FUNCTION_IS_POSITIVE_INFINITY,
    FUNCTION_IS_NEGATIVE_INFINITY,
    FUNCTION_REAL,
    FUNCTION_IMAGINARY,
    FUNCTION_CONJUGATE,
} Function;

typedef enum {
    COMPARE_EQUAL,
    COMPARE_NOT_EQUAL,
    COMPARE_GREATER_EQUAL,
    COMPARE_GREATER,
    COMPARE_LESS_EQUAL,
    COMPARE_LESS,
} Comparison;

// A function of one number ignores `y`. The result's real part is NULL if the numbers are complex
// and the function is not defined for them.
Number number_apply(ExprPool *pool, Function function, Number x, Number y);
// Complex numbers are ordered by their real parts, and then by their imaginary ones.
const Expr *number_compare(ExprPool *pool, Comparison comparison, Number x, Number y);
// OP_MAXIMUM or OP_MINIMUM, but the other operand where one is NaN.
const Expr *number_extreme(ExprPool *pool, Op op, const Expr *x, const Expr *y);
// `type` may be complex. From complex to real, it keeps the real part.
Number number_convert(ExprPool *pool, ElementType type, Number x);
Number number_select(ExprPool *pool, const Expr *condition, Number x, Number y);
const Expr *number_sign(ExprPool *pool, const Expr *x);
// For a float, an integer that is ordered as IEEE 754's totalOrder orders it. Otherwise `x`.
const Expr *number_order_key(ExprPool *pool, const Expr *x);
// Rounds a float as if it had these many bits of exponent and of mantissa.
const Expr *number_reduce_precision(ExprPool *pool, const Expr *x, int64_t exponent_bits,
                                    int64_t mantissa_bits);
