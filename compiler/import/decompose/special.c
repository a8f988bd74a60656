#include "compiler/import/decompose/special.h"

#include "compiler/import/decompose/builder.h"
#include "compiler/import/decompose/formula.h"

// Past these, exp(-x) vanishes beside exp(x), and 1 beside x squared.
static const double LARGE_EXPONENT = 20;
static const double LARGE_ARGUMENT = 1e9;

// The Bernoulli numbers B2, B4, B6 and so on.
static const double BERNOULLI[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// The terms of a series that are added one by one, before an asymptotic one takes over.
enum { LEADING_TERMS = 10 };

// The coefficients run from the highest power down.
static const Expr *polynomial(ExprPool *pool, const Expr *x, const double *coefficients,
                              size_t count) {
    const Expr *sum = CONSTANT(x, coefficients[0]);
    for (size_t i = 1; i < count; i++) {
        sum = PLUS(MULTIPLY(sum, x), coefficients[i]);
    }
    return sum;
}

static const Expr *is_whole(ExprPool *pool, const Expr *x) {
    return EQUAL(x, UNARY(FLOOR, x));
}

const Expr *special_copy_sign(ExprPool *pool, const Expr *x, const Expr *y) {
    const Expr *negative = BELOW(expr_bitcast(pool, element_as_integer(y->type, true), y), 0);
    return SELECT(negative, NEGATE(ABS(x)), ABS(x));
}

const Expr *special_logistic(ExprPool *pool, const Expr *x) {
    return OVER(1, PLUS(UNARY(EXP, NEGATE(x)), 1));
}

// The square root of 1 - x^2.
static const Expr *other_leg(ExprPool *pool, const Expr *x) {
    return UNARY(SQRT, MULTIPLY(FROM(1, x), PLUS(x, 1)));
}

const Expr *special_asin(ExprPool *pool, const Expr *x) {
    return BINARY(ATAN2, x, other_leg(pool, x));
}

const Expr *special_acos(ExprPool *pool, const Expr *x) {
    return BINARY(ATAN2, other_leg(pool, x), x);
}

const Expr *special_atan(ExprPool *pool, const Expr *x) {
    return BINARY(ATAN2, x, CONSTANT(x, 1));
}

// exp(x) / 2, which does not overflow early.
static const Expr *half_exponential(ExprPool *pool, const Expr *x) {
    const Expr *root = UNARY(EXP, TIMES(x, 0.5));
    return MULTIPLY(TIMES(root, 0.5), root);
}

const Expr *special_sinh(ExprPool *pool, const Expr *x) {
    const Expr *excess = UNARY(EXPM1, ABS(x));
    const Expr *near = TIMES(ADD(excess, DIVIDE(excess, PLUS(excess, 1))), 0.5);
    const Expr *size = SELECT(ABOVE(ABS(x), LARGE_EXPONENT), half_exponential(pool, ABS(x)), near);
    return special_copy_sign(pool, size, x);
}

const Expr *special_cosh(ExprPool *pool, const Expr *x) {
    const Expr *growth = UNARY(EXP, ABS(x));
    return SELECT(ABOVE(ABS(x), LARGE_EXPONENT), half_exponential(pool, ABS(x)),
                  TIMES(ADD(growth, OVER(1, growth)), 0.5));
}

// log(2 x) where x is large, and otherwise log(1 + excess).
static const Expr *inverse_hyperbolic(ExprPool *pool, const Expr *x, const Expr *excess) {
    const Expr *large = ABOVE(x, LARGE_ARGUMENT);
    const Expr *logarithm = UNARY(LOG1P, SELECT(large, x, excess));
    return SELECT(large, PLUS(logarithm, M_LN2), logarithm);
}

const Expr *special_asinh(ExprPool *pool, const Expr *x) {
    const Expr *square = MULTIPLY(x, x);
    const Expr *excess = ADD(ABS(x), DIVIDE(square, PLUS(UNARY(SQRT, PLUS(square, 1)), 1)));
    return special_copy_sign(pool, inverse_hyperbolic(pool, ABS(x), excess), x);
}

const Expr *special_acosh(ExprPool *pool, const Expr *x) {
    const Expr *past = PLUS(x, -1);
    return inverse_hyperbolic(pool, x,
                              ADD(past, MULTIPLY(UNARY(SQRT, past), UNARY(SQRT, PLUS(x, 1)))));
}

const Expr *special_atanh(ExprPool *pool, const Expr *x) {
    return TIMES(SUBTRACT(UNARY(LOG1P, x), UNARY(LOG1P, NEGATE(x))), 0.5);
}

// Giles's approximation ("Approximating the erfinv function", 2010), as good as f32. `w` is
// -log(1 - x^2), and the result is to be multiplied by x.
static const Expr *erf_inverse_ratio(ExprPool *pool, const Expr *w) {
    static const double CENTRE[] = {2.81022636e-08,  3.43273939e-07, -3.5233877e-06,
                                    -4.39150654e-06, 0.00021858087,  -0.00125372503,
                                    -0.00417768164,  0.246640727,    1.50140941};
    static const double TAIL[] = {-0.000200214257, 0.000100950558, 0.00134934322,
                                  -0.00367342844,  0.00573950773,  -0.0076224613,
                                  0.00943887047,   1.00167406,     2.83297682};
    return SELECT(BELOW(w, 5), polynomial(pool, PLUS(w, -2.5), CENTRE, COUNT_OF(CENTRE)),
                  polynomial(pool, PLUS(UNARY(SQRT, w), -3), TAIL, COUNT_OF(TAIL)));
}

// Takes an estimate to the precision of f64, by Halley's method.
static const Expr *refine_erf_inverse(ExprPool *pool, const Expr *size, const Expr *w,
                                      const Expr *estimate) {
    // The polynomial ends where f32 does. Beyond it, erfc(y) is near exp(-y^2) / (y sqrt(pi)).
    const Expr *far = UNARY(SQRT, SUBTRACT(w, TIMES(UNARY(LOG, TIMES(w, M_PI / 4)), 0.5)));
    const Expr *y = SELECT(BELOW(w, 16), estimate, far);
    for (int round = 0; round < 3; round++) {
        const Expr *miss = SELECT(BELOW(size, 0.5), SUBTRACT(UNARY(ERF, y), size),
                                  SUBTRACT(FROM(1, size), UNARY(ERFC, y)));
        const Expr *slope = TIMES(UNARY(EXP, NEGATE(MULTIPLY(y, y))), M_2_SQRTPI);
        y = SUBTRACT(y, DIVIDE(miss, ADD(slope, MULTIPLY(y, miss))));
    }
    return y;
}

const Expr *special_erf_inverse(ExprPool *pool, const Expr *x) {
    const Expr *size = ABS(x);
    const Expr *w = NEGATE(UNARY(LOG, MULTIPLY(FROM(1, size), PLUS(size, 1))));
    const Expr *y = MULTIPLY(erf_inverse_ratio(pool, w), size);
    if (x->type == ELEMENT_F64) {
        y = refine_erf_inverse(pool, size, w, y);
    }
    return special_copy_sign(pool, SELECT(IS(size, 1), CONSTANT(x, INFINITY), y), x);
}

// pi times the distance from the nearest integer, with its sign.
static const Expr *reduced_angle(ExprPool *pool, const Expr *x) {
    return TIMES(SUBTRACT(x, UNARY(ROUND_EVEN, x)), M_PI);
}

// Lanczos's approximation with g = 7, and the reflection formula below 1/2.
const Expr *special_lgamma(ExprPool *pool, const Expr *x) {
    static const double LANCZOS[] = {
        676.5203681218851,  -1259.1392167224028,  771.32342877765313,    -176.61502916214059,
        12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7};
    static const double LOG_SQRT_2_PI = 0.91893853320467274;
    static const double LOG_PI = 1.1447298858494002;
    const Expr *reflected = BELOW(x, 0.5);
    const Expr *z = SELECT(reflected, NEGATE(x), PLUS(x, -1));
    const Expr *series = CONSTANT(x, 0.99999999999980993);
    for (size_t i = 0; i < COUNT_OF(LANCZOS); i++) {
        series = ADD(series, OVER(LANCZOS[i], PLUS(z, (double)i + 1)));
    }
    const Expr *power = MULTIPLY(PLUS(z, 0.5), PLUS(UNARY(LOG, PLUS(z, 7.5)), -1));
    const Expr *direct = ADD(power, PLUS(UNARY(LOG, series), LOG_SQRT_2_PI - 7));
    const Expr *sine = UNARY(SIN, ABS(reduced_angle(pool, x)));
    const Expr *result =
        SELECT(reflected, SUBTRACT(FROM(LOG_PI, UNARY(LOG, sine)), direct), direct);
    result = SELECT(OR(IS(x, 1), IS(x, 2)), CONSTANT(x, 0), result);
    const Expr *pole = OR(IS(x, INFINITY), AND(reflected, is_whole(pool, x)));
    return SELECT(pole, CONSTANT(x, INFINITY), result);
}

const Expr *special_digamma(ExprPool *pool, const Expr *x) {
    const Expr *reflected = WITH(LESS_EQUAL, x, 0);
    const Expr *z = SELECT(reflected, FROM(1, x), x);
    const Expr *far = PLUS(z, LEADING_TERMS);
    const Expr *inverse_square = OVER(1, MULTIPLY(far, far));
    const Expr *sum = CONSTANT(x, 0);
    for (int k = COUNT_OF(BERNOULLI); k > 0; k--) {
        sum = MULTIPLY(PLUS(sum, BERNOULLI[k - 1] / (2 * k)), inverse_square);
    }
    sum = ADD(sum, OVER(0.5, far));
    for (int i = LEADING_TERMS - 1; i >= 0; i--) {
        sum = ADD(sum, OVER(1, PLUS(z, i)));
    }
    const Expr *direct = SUBTRACT(UNARY(LOG, far), sum);
    const Expr *mirrored = SUBTRACT(direct, OVER(M_PI, UNARY(TAN, reduced_angle(pool, x))));
    return SELECT(reflected, SELECT(is_whole(pool, x), CONSTANT(x, NAN), mirrored), direct);
}

// The first terms one by one, and the rest by the Euler-Maclaurin formula.
const Expr *special_zeta(ExprPool *pool, const Expr *s, const Expr *q) {
    const Expr *far = PLUS(q, LEADING_TERMS);
    const Expr *inverse_square = OVER(1, MULTIPLY(far, far));
    const Expr *rest = PLUS(DIVIDE(far, PLUS(s, -1)), 0.5);
    const Expr *factor = DIVIDE(TIMES(s, 0.5), far);
    for (int k = 1; k <= (int)COUNT_OF(BERNOULLI); k++) {
        rest = ADD(rest, TIMES(factor, BERNOULLI[k - 1]));
        const Expr *rise = MULTIPLY(PLUS(s, (2 * k) - 1), PLUS(s, 2 * k));
        factor = MULTIPLY(
            factor, TIMES(MULTIPLY(rise, inverse_square), 1.0 / (((2 * k) + 1) * ((2 * k) + 2))));
    }
    const Expr *scale = BINARY(POWER, far, NEGATE(s));
    const Expr *sum = SELECT(IS(scale, 0), scale, MULTIPLY(scale, rest));
    for (int i = LEADING_TERMS - 1; i >= 0; i--) {
        sum = ADD(sum, BINARY(POWER, PLUS(q, i), NEGATE(s)));
    }
    const Expr *not_positive = WITH(LESS_EQUAL, q, 0);
    const Expr *pole =
        SELECT(is_whole(pool, TIMES(s, 0.5)), CONSTANT(s, INFINITY), CONSTANT(s, NAN));
    sum = SELECT(AND(not_positive, is_whole(pool, q)), pole, sum);
    sum = SELECT(OR(BELOW(s, 1), AND(not_positive, NOT(is_whole(pool, s)))), CONSTANT(s, NAN), sum);
    return SELECT(IS(s, 1), CONSTANT(s, INFINITY), sum);
}

const Expr *special_polygamma(ExprPool *pool, const Expr *n, const Expr *x) {
    const Expr *factorial = UNARY(EXP, special_lgamma(pool, PLUS(n, 1)));
    const Expr *size = MULTIPLY(factorial, special_zeta(pool, PLUS(n, 1), x));
    const Expr *result = SELECT(is_whole(pool, TIMES(n, 0.5)), NEGATE(size), size);
    result = SELECT(IS(n, 0), special_digamma(pool, x), result);
    return SELECT(OR(BELOW(n, 0), NOT(is_whole(pool, n))), CONSTANT(x, NAN), result);
}

// The power series, whose terms are all positive, and then the asymptotic one.
const Expr *special_bessel_i1e(ExprPool *pool, const Expr *x) {
    bool precise = x->type == ELEMENT_F64;
    const Expr *size = ABS(x);
    const Expr *quarter_square = TIMES(MULTIPLY(x, x), 0.25);
    const Expr *series = CONSTANT(x, 1);
    for (int k = precise ? 40 : 18; k > 0; k--) {
        series = PLUS(MULTIPLY(series, TIMES(quarter_square, 1.0 / (k * (k + 1)))), 1);
    }
    const Expr *near = MULTIPLY(MULTIPLY(TIMES(size, 0.5), series), UNARY(EXP, NEGATE(size)));
    const Expr *inverse = OVER(1, size);
    series = CONSTANT(x, 1);
    for (int k = precise ? 24 : 10; k > 0; k--) {
        double odd = (2 * k) - 1;
        series = PLUS(MULTIPLY(series, TIMES(inverse, ((odd * odd) - 4) / (8 * k))), 1);
    }
    const Expr *far = MULTIPLY(TIMES(series, M_2_SQRTPI * M_SQRT1_2 / 2), UNARY(RSQRT, size));
    return special_copy_sign(pool, SELECT(ABOVE(size, precise ? 20 : 9), far, near), x);
}

const Expr *special_gelu(ExprPool *pool, const Expr *x, bool by_tanh) {
    const Expr *inner = MULTIPLY(
        x, PLUS(TIMES(MULTIPLY(x, x), 0.044715 * M_2_SQRTPI * M_SQRT1_2), M_2_SQRTPI * M_SQRT1_2));
    const Expr *curve = by_tanh ? UNARY(TANH, inner) : UNARY(ERF, TIMES(x, M_SQRT1_2));
    return MULTIPLY(TIMES(x, 0.5), PLUS(curve, 1));
}
