#include "compiler/import/decompose/complex.h"

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/special.h"

static Number real_constant(ExprPool *pool, Number like, double value) {
    return (Number){CONSTANT(like.real, value), CONSTANT(like.real, 0)};
}

static Number shifted(ExprPool *pool, Number z, double value) {
    return (Number){PLUS(z.real, value), z.imaginary};
}

static Number swapped(Number z) {
    return (Number){z.imaginary, z.real};
}

static Number times_i(ExprPool *pool, Number z) {
    return (Number){NEGATE(z.imaginary), z.real};
}

static const Expr *is_zero(ExprPool *pool, Number z) {
    return AND(IS(z.real, 0), IS(z.imaginary, 0));
}

// A product in which a zero `factor` wins over an infinite `size`.
static const Expr *scaled(ExprPool *pool, const Expr *size, const Expr *factor) {
    return SELECT(IS(factor, 0), factor, MULTIPLY(size, factor));
}

Number complex_add(ExprPool *pool, Number z, Number w) {
    return (Number){ADD(z.real, w.real), ADD(z.imaginary, w.imaginary)};
}

Number complex_subtract(ExprPool *pool, Number z, Number w) {
    return (Number){SUBTRACT(z.real, w.real), SUBTRACT(z.imaginary, w.imaginary)};
}

Number complex_multiply(ExprPool *pool, Number z, Number w) {
    return (Number){SUBTRACT(MULTIPLY(z.real, w.real), MULTIPLY(z.imaginary, w.imaginary)),
                    ADD(MULTIPLY(z.real, w.imaginary), MULTIPLY(z.imaginary, w.real))};
}

// Smith's method, which does not square the divisor's parts.
Number complex_divide(ExprPool *pool, Number z, Number w) {
    const Expr *steep = LESS(ABS(w.real), ABS(w.imaginary));
    Number top = number_select(pool, steep, swapped(z), z);
    Number bottom = number_select(pool, steep, swapped(w), w);
    const Expr *ratio = DIVIDE(bottom.imaginary, bottom.real);
    const Expr *divisor = ADD(bottom.real, MULTIPLY(bottom.imaginary, ratio));
    const Expr *real = DIVIDE(ADD(top.real, MULTIPLY(top.imaginary, ratio)), divisor);
    const Expr *imaginary = DIVIDE(SUBTRACT(top.imaginary, MULTIPLY(top.real, ratio)), divisor);
    Number by_zero = {DIVIDE(z.real, w.real), DIVIDE(z.imaginary, w.real)};
    return number_select(pool, is_zero(pool, w), by_zero,
                         (Number){real, SELECT(steep, NEGATE(imaginary), imaginary)});
}

Number complex_power(ExprPool *pool, Number z, Number w) {
    Number result = complex_exp(pool, complex_multiply(pool, w, complex_log(pool, z)));
    const Expr *vanishes = AND(is_zero(pool, z), ABOVE(w.real, 0));
    result = number_select(pool, vanishes, real_constant(pool, z, 0), result);
    const Expr *is_one = OR(is_zero(pool, w), is_zero(pool, shifted(pool, z, -1)));
    return number_select(pool, is_one, real_constant(pool, z, 1), result);
}

// -i log((w + i z) / sqrt(w^2 + z^2)).
Number complex_atan2(ExprPool *pool, Number z, Number w) {
    Number radius =
        complex_sqrt(pool, complex_add(pool, complex_square(pool, w), complex_square(pool, z)));
    Number turn = complex_divide(pool, complex_add(pool, w, times_i(pool, z)), radius);
    return complex_negate(pool, times_i(pool, complex_log(pool, turn)));
}

Number complex_negate(ExprPool *pool, Number z) {
    return (Number){NEGATE(z.real), NEGATE(z.imaginary)};
}

Number complex_conjugate(ExprPool *pool, Number z) {
    return (Number){z.real, NEGATE(z.imaginary)};
}

// |z| is `larger` times the square root of 1 + `excess`, neither of which overflows.
typedef struct {
    const Expr *larger, *excess;
} Magnitude;

static Magnitude magnitude(ExprPool *pool, Number z) {
    const Expr *infinite = OR(IS(ABS(z.real), INFINITY), IS(ABS(z.imaginary), INFINITY));
    const Expr *most = MAXIMUM(ABS(z.real), ABS(z.imaginary));
    const Expr *ratio = DIVIDE(MINIMUM(ABS(z.real), ABS(z.imaginary)), most);
    return (Magnitude){
        SELECT(infinite, CONSTANT(most, INFINITY), most),
        SELECT(OR(infinite, IS(most, 0)), CONSTANT(most, 0), MULTIPLY(ratio, ratio))};
}

Number complex_abs(ExprPool *pool, Number z) {
    Magnitude size = magnitude(pool, z);
    return (Number){MULTIPLY(size.larger, UNARY(SQRT, PLUS(size.excess, 1)))};
}

Number complex_sign(ExprPool *pool, Number z) {
    const Expr *size = complex_abs(pool, z).real;
    return number_select(pool, IS(size, 0), z,
                         (Number){DIVIDE(z.real, size), DIVIDE(z.imaginary, size)});
}

Number complex_square(ExprPool *pool, Number z) {
    return (Number){MULTIPLY(SUBTRACT(z.real, z.imaginary), ADD(z.real, z.imaginary)),
                    TIMES(MULTIPLY(z.real, z.imaginary), 2)};
}

Number complex_sqrt(ExprPool *pool, Number z) {
    const Expr *half_size =
        complex_abs(pool, (Number){TIMES(z.real, 0.5), TIMES(z.imaginary, 0.5)}).real;
    const Expr *major = UNARY(SQRT, ADD(TIMES(ABS(z.real), 0.5), half_size));
    const Expr *minor = DIVIDE(ABS(z.imaginary), TIMES(major, 2));
    minor = SELECT(OR(IS(major, 0), IS(ABS(z.imaginary), INFINITY)), major, minor);
    const Expr *left = BELOW(z.real, 0);
    return (Number){SELECT(left, minor, major),
                    special_copy_sign(pool, SELECT(left, major, minor), z.imaginary)};
}

Number complex_rsqrt(ExprPool *pool, Number z) {
    return complex_divide(pool, real_constant(pool, z, 1), complex_sqrt(pool, z));
}

Number complex_cbrt(ExprPool *pool, Number z) {
    const Expr *size = UNARY(CBRT, complex_abs(pool, z).real);
    const Expr *angle = WITH(DIVIDE, BINARY(ATAN2, z.imaginary, z.real), 3);
    return (Number){MULTIPLY(size, UNARY(COS, angle)), scaled(pool, size, UNARY(SIN, angle))};
}

Number complex_exp(ExprPool *pool, Number z) {
    // Where exp overflows and its product with a sine may not, it is applied in two halves.
    const Expr *whole = UNARY(EXP, z.real);
    const Expr *overflows = IS(whole, INFINITY);
    const Expr *half = UNARY(EXP, TIMES(z.real, 0.5));
    const Expr *first = SELECT(overflows, half, whole);
    const Expr *second = SELECT(overflows, half, CONSTANT(half, 1));
    return (Number){MULTIPLY(second, MULTIPLY(first, UNARY(COS, z.imaginary))),
                    scaled(pool, second, scaled(pool, first, UNARY(SIN, z.imaginary)))};
}

Number complex_expm1(ExprPool *pool, Number z) {
    const Expr *half_sine = UNARY(SIN, TIMES(z.imaginary, 0.5));
    return (Number){SUBTRACT(MULTIPLY(UNARY(EXPM1, z.real), UNARY(COS, z.imaginary)),
                             TIMES(MULTIPLY(half_sine, half_sine), 2)),
                    scaled(pool, UNARY(EXP, z.real), UNARY(SIN, z.imaginary))};
}

Number complex_log(ExprPool *pool, Number z) {
    Magnitude size = magnitude(pool, z);
    return (Number){ADD(UNARY(LOG, size.larger), TIMES(UNARY(LOG1P, size.excess), 0.5)),
                    BINARY(ATAN2, z.imaginary, z.real)};
}

Number complex_log1p(ExprPool *pool, Number z) {
    Number far = complex_log(pool, shifted(pool, z, 1));
    const Expr *excess = ADD(MULTIPLY(z.real, PLUS(z.real, 2)), MULTIPLY(z.imaginary, z.imaginary));
    const Expr *near = BELOW(MAXIMUM(ABS(z.real), ABS(z.imaginary)), 0.5);
    return (Number){SELECT(near, TIMES(UNARY(LOG1P, excess), 0.5), far.real), far.imaginary};
}

Number complex_logistic(ExprPool *pool, Number z) {
    // The exponential that is taken cannot overflow.
    const Expr *left = BELOW(z.real, 0);
    Number small = complex_exp(pool, number_select(pool, left, z, complex_negate(pool, z)));
    return complex_divide(pool, number_select(pool, left, small, real_constant(pool, z, 1)),
                          shifted(pool, small, 1));
}

Number complex_sinh(ExprPool *pool, Number z) {
    return (Number){MULTIPLY(special_sinh(pool, z.real), UNARY(COS, z.imaginary)),
                    scaled(pool, special_cosh(pool, z.real), UNARY(SIN, z.imaginary))};
}

Number complex_cosh(ExprPool *pool, Number z) {
    return (Number){MULTIPLY(special_cosh(pool, z.real), UNARY(COS, z.imaginary)),
                    scaled(pool, special_sinh(pool, z.real), UNARY(SIN, z.imaginary))};
}

// This and the inverse functions follow Kahan, "Branch cuts for complex elementary functions".
Number complex_tanh(ExprPool *pool, Number z) {
    const Expr *tangent = UNARY(TAN, z.imaginary);
    const Expr *secant_square = PLUS(MULTIPLY(tangent, tangent), 1);
    const Expr *sine = special_sinh(pool, z.real);
    const Expr *cosine = UNARY(SQRT, PLUS(MULTIPLY(sine, sine), 1));
    const Expr *divisor = PLUS(MULTIPLY(secant_square, MULTIPLY(sine, sine)), 1);
    Number near = {DIVIDE(MULTIPLY(secant_square, MULTIPLY(cosine, sine)), divisor),
                   DIVIDE(tangent, divisor)};
    const Expr *decay = UNARY(EXP, TIMES(ABS(z.real), -2));
    Number far = {number_sign(pool, z.real),
                  MULTIPLY(DIVIDE(TIMES(tangent, 4), secant_square), decay)};
    return number_select(pool, ABOVE(ABS(z.real), 20), far, near);
}

Number complex_sin(ExprPool *pool, Number z) {
    return swapped(complex_sinh(pool, swapped(z)));
}

Number complex_cos(ExprPool *pool, Number z) {
    return complex_cosh(pool, times_i(pool, z));
}

Number complex_tan(ExprPool *pool, Number z) {
    return swapped(complex_tanh(pool, swapped(z)));
}

Number complex_asin(ExprPool *pool, Number z) {
    Number below = complex_sqrt(pool, shifted(pool, complex_negate(pool, z), 1));
    Number above = complex_sqrt(pool, shifted(pool, z, 1));
    const Expr *cross = complex_multiply(pool, complex_conjugate(pool, below), above).imaginary;
    return (Number){BINARY(ATAN2, z.real, complex_multiply(pool, below, above).real),
                    special_asinh(pool, cross)};
}

Number complex_acos(ExprPool *pool, Number z) {
    Number below = complex_sqrt(pool, shifted(pool, complex_negate(pool, z), 1));
    Number above = complex_sqrt(pool, shifted(pool, z, 1));
    return (Number){TIMES(BINARY(ATAN2, below.real, above.real), 2),
                    NEGATE(complex_asin(pool, z).imaginary)};
}

Number complex_atan(ExprPool *pool, Number z) {
    return swapped(complex_atanh(pool, swapped(z)));
}

Number complex_asinh(ExprPool *pool, Number z) {
    return swapped(complex_asin(pool, swapped(z)));
}

Number complex_acosh(ExprPool *pool, Number z) {
    Number angle = complex_acos(pool, z);
    return (Number){ABS(angle.imaginary), special_copy_sign(pool, angle.real, z.imaginary)};
}

Number complex_atanh(ExprPool *pool, Number z) {
    // It is odd, and the quotient below cancels only on the left.
    const Expr *gap = complex_abs(pool, (Number){FROM(1, ABS(z.real)), z.imaginary}).real;
    const Expr *excess = TIMES(DIVIDE(DIVIDE(ABS(z.real), gap), gap), 4);
    excess = SELECT(IS(gap, INFINITY), CONSTANT(gap, 0), excess);
    const Expr *angle = ADD(BINARY(ATAN2, z.imaginary, PLUS(z.real, 1)),
                            BINARY(ATAN2, z.imaginary, FROM(1, z.real)));
    return (Number){special_copy_sign(pool, TIMES(UNARY(LOG1P, excess), 0.25), z.real),
                    TIMES(angle, 0.5)};
}
