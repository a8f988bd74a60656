// Exact arithmetic on type index, kept as a sum of products. It knows ranges, so that chains of
// reshapes leave no division behind.
#pragma once

#include "compiler/graph/expr.h"

enum { MAX_TERMS = 48 };

typedef struct {
    int64_t coefficient;
    const Expr *product; // of factors that are neither sums nor constants
} Term;

typedef struct {
    Term terms[MAX_TERMS];
    int count;
    int64_t constant;
    bool overflowed; // it had too many terms, or too large a number
} Polynomial;

Polynomial polynomial_of(const Expr *expr);
// The constant term of an expression of type index.
int64_t polynomial_constant(const Expr *expr);

// The largest number that divides all its coefficients; 1 for zero.
int64_t polynomial_divisor(const Expr *expr);

const Expr *polynomial_add(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *polynomial_multiply(ExprPool *pool, const Expr *a, const Expr *b);
// `op` is OP_DIVIDE or OP_REMAINDER.
const Expr *polynomial_divide(ExprPool *pool, Op op, const Expr *a, const Expr *b);

// Whether a <= b can be shown, from ranges and from the extents of counters.
bool polynomial_at_most(ExprPool *pool, const Expr *a, const Expr *b);
// If `expr` is `counter` times something, plus something, and neither holds the counter, returns
// the first something. Otherwise NULL.
const Expr *polynomial_stride(ExprPool *pool, const Expr *expr, const Expr *counter);
