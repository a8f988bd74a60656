// Complex arithmetic and functions over pairs of f32 or f64, with the branch cuts of C.
#pragma once

#include "compiler/import/decompose/builder.h"

Number complex_add(ExprPool *pool, Number z, Number w);
Number complex_subtract(ExprPool *pool, Number z, Number w);
Number complex_multiply(ExprPool *pool, Number z, Number w);
Number complex_divide(ExprPool *pool, Number z, Number w);
Number complex_power(ExprPool *pool, Number z, Number w);
Number complex_atan2(ExprPool *pool, Number z, Number w);

Number complex_negate(ExprPool *pool, Number z);
Number complex_conjugate(ExprPool *pool, Number z);
// The result is real.
Number complex_abs(ExprPool *pool, Number z);
Number complex_sign(ExprPool *pool, Number z);
Number complex_square(ExprPool *pool, Number z);
Number complex_sqrt(ExprPool *pool, Number z);
Number complex_rsqrt(ExprPool *pool, Number z);
Number complex_cbrt(ExprPool *pool, Number z);
Number complex_exp(ExprPool *pool, Number z);
Number complex_expm1(ExprPool *pool, Number z);
Number complex_log(ExprPool *pool, Number z);
Number complex_log1p(ExprPool *pool, Number z);
Number complex_logistic(ExprPool *pool, Number z);
Number complex_sin(ExprPool *pool, Number z);
Number complex_cos(ExprPool *pool, Number z);
Number complex_tan(ExprPool *pool, Number z);
Number complex_sinh(ExprPool *pool, Number z);
Number complex_cosh(ExprPool *pool, Number z);
Number complex_tanh(ExprPool *pool, Number z);
Number complex_asin(ExprPool *pool, Number z);
Number complex_acos(ExprPool *pool, Number z);
Number complex_atan(ExprPool *pool, Number z);
Number complex_asinh(ExprPool *pool, Number z);
Number complex_acosh(ExprPool *pool, Number z);
Number complex_atanh(ExprPool *pool, Number z);
