// Real functions that are not operations of the graph, as formulas over f32 or f64.
#pragma once

#include "compiler/graph/expr.h"

// The size of `x` with the sign of `y`.
const Expr *special_copy_sign(ExprPool *pool, const Expr *x, const Expr *y);
const Expr *special_logistic(ExprPool *pool, const Expr *x);
const Expr *special_gelu(ExprPool *pool, const Expr *x, bool by_tanh);
const Expr *special_asin(ExprPool *pool, const Expr *x);
const Expr *special_acos(ExprPool *pool, const Expr *x);
const Expr *special_atan(ExprPool *pool, const Expr *x);
const Expr *special_sinh(ExprPool *pool, const Expr *x);
const Expr *special_cosh(ExprPool *pool, const Expr *x);
const Expr *special_asinh(ExprPool *pool, const Expr *x);
const Expr *special_acosh(ExprPool *pool, const Expr *x);
const Expr *special_atanh(ExprPool *pool, const Expr *x);
const Expr *special_erf_inverse(ExprPool *pool, const Expr *x);
const Expr *special_lgamma(ExprPool *pool, const Expr *x);
const Expr *special_digamma(ExprPool *pool, const Expr *x);
// Hurwitz's: the sum of (q + k)^-s over all k from 0.
const Expr *special_zeta(ExprPool *pool, const Expr *s, const Expr *q);
const Expr *special_polygamma(ExprPool *pool, const Expr *n, const Expr *x);
// exp(-|x|) I1(x).
const Expr *special_bessel_i1e(ExprPool *pool, const Expr *x);
