#include "compiler/import/decompose/elementwise.h"

#include "compiler/import/decompose/complex.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/special.h"

static const Expr *bits_of(ExprPool *pool, const Expr *x, bool is_signed) {
    return expr_bitcast(pool, element_as_integer(x->type, is_signed), x);
}

static const Expr *mask(ExprPool *pool, const Expr *bits, uint64_t kept) {
    return AND(bits, expr_constant(pool, bits->type, kept));
}

const Expr *number_sign(ExprPool *pool, const Expr *x) {
    if (element_is_float(x->type)) {
        return SELECT(ABOVE(x, 0), CONSTANT(x, 1), SELECT(BELOW(x, 0), CONSTANT(x, -1), x));
    }
    const Expr *capped = WITH(MINIMUM, x, 1);
    return element_is_signed(x->type) ? WITH(MAXIMUM, capped, -1) : capped;
}

// By squaring. A negative power truncates to 0, unless the base is 1 or -1.
static const Expr *integer_power(ExprPool *pool, const Expr *base, const Expr *exponent) {
    bool is_signed = element_is_signed(base->type);
    const Expr *result = CONSTANT(base, 1);
    const Expr *square = base;
    for (int bit = 0; bit < element_info(base->type)->bits - is_signed; bit++) {
        const Expr *unset = IS(mask(pool, exponent, (uint64_t)1 << bit), 0);
        result = SELECT(unset, result, MULTIPLY(result, square));
        square = MULTIPLY(square, square);
    }
    if (!is_signed) {
        return result;
    }
    const Expr *vanishes = AND(BELOW(exponent, 0), WITH(NOT_EQUAL, ABS(base), 1));
    return SELECT(vanishes, CONSTANT(base, 0), result);
}

static const Expr *power(ExprPool *pool, const Expr *x, const Expr *y) {
    return element_is_float(x->type) ? BINARY(POWER, x, y) : integer_power(pool, x, y);
}

// The upper half of the product, from products of halves, so that no wider type is needed.
static const Expr *multiply_high(ExprPool *pool, const Expr *x, const Expr *y) {
    int half = element_info(x->type)->bits / 2;
    uint64_t lower = ((uint64_t)1 << half) - 1;
    const Expr *a = bits_of(pool, x, false);
    const Expr *b = bits_of(pool, y, false);
    const Expr *a_high = WITH(SHIFT_RIGHT_LOGICAL, a, half);
    const Expr *b_high = WITH(SHIFT_RIGHT_LOGICAL, b, half);
    const Expr *lowest = MULTIPLY(mask(pool, a, lower), mask(pool, b, lower));
    const Expr *middle =
        ADD(MULTIPLY(a_high, mask(pool, b, lower)), WITH(SHIFT_RIGHT_LOGICAL, lowest, half));
    const Expr *other = ADD(MULTIPLY(mask(pool, a, lower), b_high), mask(pool, middle, lower));
    const Expr *high = ADD(MULTIPLY(a_high, b_high), ADD(WITH(SHIFT_RIGHT_LOGICAL, middle, half),
                                                         WITH(SHIFT_RIGHT_LOGICAL, other, half)));
    high = expr_bitcast(pool, x->type, high);
    if (!element_is_signed(x->type)) {
        return high;
    }
    const Expr *zero = CONSTANT(x, 0);
    return SUBTRACT(high, ADD(SELECT(BELOW(x, 0), y, zero), SELECT(BELOW(y, 0), x, zero)));
}

// In integers, so that a device that flushes denormals still steps through them.
static const Expr *next_after(ExprPool *pool, const Expr *x, const Expr *y) {
    uint64_t sign = (uint64_t)1 << (element_info(x->type)->bits - 1);
    const Expr *from = bits_of(pool, x, true);
    const Expr *to = bits_of(pool, y, true);
    const Expr *from_size = mask(pool, from, sign - 1);
    const Expr *to_size = mask(pool, to, sign - 1);
    const Expr *inward = OR(LESS(to_size, from_size), BELOW(BINARY(XOR, from, to), 0));
    const Expr *stepped = ADD(from, SELECT(inward, CONSTANT(from, -1), CONSTANT(from, 1)));
    stepped = SELECT(IS(from_size, 0), PLUS(mask(pool, to, sign), 1), stepped);
    stepped = SELECT(OR(EQUAL(from, to), IS(OR(from_size, to_size), 0)), to, stepped);
    return SELECT(OR(NOT_EQUAL(x, x), NOT_EQUAL(y, y)), CONSTANT(x, NAN),
                  expr_bitcast(pool, x->type, stepped));
}

static const Expr *round_away(ExprPool *pool, const Expr *x) {
    const Expr *even = UNARY(ROUND_EVEN, x);
    const Expr *away = SELECT(BELOW(x, 0), UNARY(FLOOR, x), UNARY(CEIL, x));
    return SELECT(IS(ABS(SUBTRACT(x, even)), 0.5), away, even);
}

static const Expr *square(ExprPool *pool, const Expr *x) {
    return MULTIPLY(x, x);
}

static const Expr *is_finite(ExprPool *pool, const Expr *x) {
    return BELOW(ABS(x), INFINITY);
}

static const Expr *is_infinite(ExprPool *pool, const Expr *x) {
    return IS(ABS(x), INFINITY);
}

static const Expr *is_positive_infinity(ExprPool *pool, const Expr *x) {
    return IS(x, INFINITY);
}

static const Expr *is_negative_infinity(ExprPool *pool, const Expr *x) {
    return IS(x, -INFINITY);
}

static const Expr *itself(ExprPool *pool, const Expr *x) {
    (void)pool;
    return x;
}

static const Expr *zero_like(ExprPool *pool, const Expr *x) {
    return CONSTANT(x, 0);
}

static Number real_part(ExprPool *pool, Number z) {
    (void)pool;
    return (Number){z.real};
}

static Number imaginary_part(ExprPool *pool, Number z) {
    (void)pool;
    return (Number){z.imaginary};
}

static Number complex_maximum(ExprPool *pool, Number z, Number w) {
    return number_select(pool, number_compare(pool, COMPARE_GREATER, z, w), z, w);
}

static Number complex_minimum(ExprPool *pool, Number z, Number w) {
    return number_select(pool, number_compare(pool, COMPARE_LESS, z, w), z, w);
}

// On real numbers a function is `op` or a formula. A formula of many steps is `wide`: it takes
// 16-bit floats as f32, and rounds once.
static const struct {
    Op op;
    Number (*complex_unary)(ExprPool *pool, Number z);
    const Expr *(*unary)(ExprPool *pool, const Expr *x);
    Number (*complex_binary)(ExprPool *pool, Number z, Number w);
    const Expr *(*binary)(ExprPool *pool, const Expr *x, const Expr *y);
    bool wide;
} FUNCTIONS[] = {
    [FUNCTION_ADD] = {OP_ADD, .complex_binary = complex_add},
    [FUNCTION_SUBTRACT] = {OP_SUBTRACT, .complex_binary = complex_subtract},
    [FUNCTION_MULTIPLY] = {OP_MULTIPLY, .complex_binary = complex_multiply},
    [FUNCTION_DIVIDE] = {OP_DIVIDE, .complex_binary = complex_divide},
    [FUNCTION_REMAINDER] = {OP_REMAINDER},
    [FUNCTION_MAXIMUM] = {OP_MAXIMUM, .complex_binary = complex_maximum},
    [FUNCTION_MINIMUM] = {OP_MINIMUM, .complex_binary = complex_minimum},
    [FUNCTION_POWER] = {.binary = power, .complex_binary = complex_power},
    [FUNCTION_ATAN2] = {OP_ATAN2, .complex_binary = complex_atan2},
    [FUNCTION_AND] = {OP_AND},
    [FUNCTION_OR] = {OP_OR},
    [FUNCTION_XOR] = {OP_XOR},
    [FUNCTION_SHIFT_LEFT] = {OP_SHIFT_LEFT},
    [FUNCTION_SHIFT_RIGHT_LOGICAL] = {OP_SHIFT_RIGHT_LOGICAL},
    [FUNCTION_SHIFT_RIGHT_ARITHMETIC] = {OP_SHIFT_RIGHT_ARITHMETIC},
    [FUNCTION_MULTIPLY_HIGH] = {.binary = multiply_high},
    [FUNCTION_NEXT_AFTER] = {.binary = next_after},
    [FUNCTION_POLYGAMMA] = {.binary = special_polygamma, .wide = true},
    [FUNCTION_ZETA] = {.binary = special_zeta, .wide = true},
    [FUNCTION_NOT] = {OP_NOT},
    [FUNCTION_POPULATION_COUNT] = {OP_POPULATION_COUNT},
    [FUNCTION_LEADING_ZEROS] = {OP_LEADING_ZEROS},
    [FUNCTION_NEGATE] = {OP_NEGATE, complex_negate},
    [FUNCTION_ABS] = {OP_ABS, complex_abs},
    [FUNCTION_SIGN] = {.complex_unary = complex_sign, number_sign},
    [FUNCTION_FLOOR] = {OP_FLOOR},
    [FUNCTION_CEIL] = {OP_CEIL},
    [FUNCTION_ROUND_EVEN] = {OP_ROUND_EVEN},
    [FUNCTION_ROUND_AWAY] = {.unary = round_away},
    [FUNCTION_SQUARE] = {.complex_unary = complex_square, square},
    [FUNCTION_SQRT] = {OP_SQRT, complex_sqrt},
    [FUNCTION_RSQRT] = {OP_RSQRT, complex_rsqrt},
    [FUNCTION_CBRT] = {OP_CBRT, complex_cbrt},
    [FUNCTION_EXP] = {OP_EXP, complex_exp},
    [FUNCTION_EXPM1] = {OP_EXPM1, complex_expm1},
    [FUNCTION_LOG] = {OP_LOG, complex_log},
    [FUNCTION_LOG1P] = {OP_LOG1P, complex_log1p},
    [FUNCTION_LOGISTIC] = {.complex_unary = complex_logistic, special_logistic, .wide = true},
    [FUNCTION_SIN] = {OP_SIN, complex_sin},
    [FUNCTION_COS] = {OP_COS, complex_cos},
    [FUNCTION_TAN] = {OP_TAN, complex_tan},
    [FUNCTION_ASIN] = {.complex_unary = complex_asin, special_asin, .wide = true},
    [FUNCTION_ACOS] = {.complex_unary = complex_acos, special_acos, .wide = true},
    [FUNCTION_ATAN] = {.complex_unary = complex_atan, special_atan, .wide = true},
    [FUNCTION_SINH] = {.complex_unary = complex_sinh, special_sinh, .wide = true},
    [FUNCTION_COSH] = {.complex_unary = complex_cosh, special_cosh, .wide = true},
    [FUNCTION_TANH] = {OP_TANH, complex_tanh},
    [FUNCTION_ASINH] = {.complex_unary = complex_asinh, special_asinh, .wide = true},
    [FUNCTION_ACOSH] = {.complex_unary = complex_acosh, special_acosh, .wide = true},
    [FUNCTION_ATANH] = {.complex_unary = complex_atanh, special_atanh, .wide = true},
    [FUNCTION_ERF] = {OP_ERF},
    [FUNCTION_ERFC] = {OP_ERFC},
    [FUNCTION_ERF_INVERSE] = {.unary = special_erf_inverse, .wide = true},
    [FUNCTION_LGAMMA] = {.unary = special_lgamma, .wide = true},
    [FUNCTION_DIGAMMA] = {.unary = special_digamma, .wide = true},
    [FUNCTION_BESSEL_I1E] = {.unary = special_bessel_i1e, .wide = true},
    [FUNCTION_IS_FINITE] = {.unary = is_finite},
    [FUNCTION_IS_INFINITE] = {.unary = is_infinite},
    [FUNCTION_IS_POSITIVE_INFINITY] = {.unary = is_positive_infinity},
    [FUNCTION_IS_NEGATIVE_INFINITY] = {.unary = is_negative_infinity},
    [FUNCTION_REAL] = {.complex_unary = real_part, itself},
    [FUNCTION_IMAGINARY] = {.complex_unary = imaginary_part, zero_like},
    [FUNCTION_CONJUGATE] = {.complex_unary = complex_conjugate, itself},
};

static const Expr *apply_real(ExprPool *pool, Function function, const Expr *x, const Expr *y) {
    if (FUNCTIONS[function].unary) {
        return FUNCTIONS[function].unary(pool, x);
    }
    if (FUNCTIONS[function].binary) {
        return FUNCTIONS[function].binary(pool, x, y);
    }
    return expr_apply(pool, FUNCTIONS[function].op, x->type, (const Expr *[]){x, y});
}

Number number_apply(ExprPool *pool, Function function, Number x, Number y) {
    if (x.imaginary && FUNCTIONS[function].complex_unary) {
        return FUNCTIONS[function].complex_unary(pool, x);
    }
    if (x.imaginary) {
        return FUNCTIONS[function].complex_binary ? FUNCTIONS[function].complex_binary(pool, x, y)
                                                  : (Number){0};
    }
    if (!FUNCTIONS[function].wide) {
        return (Number){apply_real(pool, function, x.real, y.real)};
    }
    ElementType wide = element_widened(x.real->type);
    const Expr *result = apply_real(pool, function, expr_convert(pool, wide, x.real),
                                    y.real ? expr_convert(pool, wide, y.real) : NULL);
    return (Number){expr_convert(pool, x.real->type, result)};
}

const Expr *number_compare(ExprPool *pool, Comparison comparison, Number x, Number y) {
    static const struct {
        Op op;
        bool swapped;
    } COMPARISONS[] = {
        [COMPARE_EQUAL] = {OP_EQUAL},
        [COMPARE_NOT_EQUAL] = {OP_NOT_EQUAL},
        [COMPARE_GREATER_EQUAL] = {OP_LESS_EQUAL, true},
        [COMPARE_GREATER] = {OP_LESS, true},
        [COMPARE_LESS_EQUAL] = {OP_LESS_EQUAL},
        [COMPARE_LESS] = {OP_LESS},
    };
    Op op = COMPARISONS[comparison].op;
    Number left = COMPARISONS[comparison].swapped ? y : x;
    Number right = COMPARISONS[comparison].swapped ? x : y;
    const Expr *by_real = expr_binary(pool, op, left.real, right.real);
    if (!x.imaginary) {
        return by_real;
    }
    return SELECT(EQUAL(left.real, right.real),
                  expr_binary(pool, op, left.imaginary, right.imaginary), by_real);
}

const Expr *number_extreme(ExprPool *pool, Op op, const Expr *x, const Expr *y) {
    const Expr *extreme = expr_binary(pool, op, x, y);
    if (!element_is_float(x->type)) {
        return extreme;
    }
    return SELECT(NOT_EQUAL(x, x), y, SELECT(NOT_EQUAL(y, y), x, extreme));
}

Number number_convert(ExprPool *pool, ElementType type, Number x) {
    ElementType part = element_part(type);
    Number result = {expr_convert(pool, part, x.real)};
    if (part != type) {
        result.imaginary =
            x.imaginary ? expr_convert(pool, part, x.imaginary) : expr_constant(pool, part, 0);
    }
    return result;
}

Number number_select(ExprPool *pool, const Expr *condition, Number x, Number y) {
    return (Number){SELECT(condition, x.real, y.real),
                    x.imaginary ? SELECT(condition, x.imaginary, y.imaginary) : NULL};
}

const Expr *number_order_key(ExprPool *pool, const Expr *x) {
    if (!element_is_float(x->type)) {
        return x;
    }
    const Expr *bits = bits_of(pool, x, true);
    const Expr *negative = WITH(SHIFT_RIGHT_ARITHMETIC, bits, element_info(x->type)->bits - 1);
    return BINARY(XOR, bits, WITH(SHIFT_RIGHT_LOGICAL, negative, 1));
}

const Expr *number_reduce_precision(ExprPool *pool, const Expr *x, int64_t exponent_bits,
                                    int64_t mantissa_bits) {
    static const int MANTISSA_BITS[ELEMENT_TYPE_COUNT] = {
        [ELEMENT_F16] = 10, [ELEMENT_BF16] = 7, [ELEMENT_F32] = 23, [ELEMENT_F64] = 52};
    int mantissa = MANTISSA_BITS[x->type];
    int exponent = element_info(x->type)->bits - 1 - mantissa;
    const Expr *bits = bits_of(pool, x, false);
    ElementType type = bits->type;
    if (mantissa_bits < mantissa) {
        int dropped = mantissa - (int)mantissa_bits;
        uint64_t unit = (uint64_t)1 << dropped;
        const Expr *odd = mask(pool, WITH(SHIFT_RIGHT_LOGICAL, bits, dropped), 1);
        const Expr *raised = ADD(bits, ADD(odd, expr_constant(pool, type, (unit / 2) - 1)));
        bits = mask(pool, raised, ~(unit - 1));
    }
    if (exponent_bits < exponent) {
        uint64_t bias = ((uint64_t)1 << (exponent - 1)) - 1;
        uint64_t reach = ((uint64_t)1 << (exponent_bits - 1)) - 1;
        uint64_t infinity = ((2 * bias) + 1) << mantissa;
        const Expr *field = mask(pool, bits, infinity);
        const Expr *zero = mask(pool, bits, (uint64_t)1 << (exponent + mantissa));
        const Expr *overflows = LESS(expr_constant(pool, type, (bias + reach) << mantissa), field);
        const Expr *underflows =
            LESS_EQUAL(field, expr_constant(pool, type, (bias - reach) << mantissa));
        bits = SELECT(overflows, OR(zero, expr_constant(pool, type, infinity)),
                      SELECT(underflows, zero, bits));
    }
    return SELECT(NOT_EQUAL(x, x), x, expr_bitcast(pool, x->type, bits));
}
