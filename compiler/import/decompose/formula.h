// Shorthands that keep a formula readable. They use the variable `pool`.
#pragma once

#include <math.h>

#include "compiler/graph/expr.h"

// A constant of the type of `like`.
#define CONSTANT(like, value) expr_float(pool, (like)->type, (value))

#define UNARY(op, a) expr_unary(pool, OP_##op, (a))
#define BINARY(op, a, b) expr_binary(pool, OP_##op, (a), (b))
#define SELECT(condition, a, b) expr_select(pool, (condition), (a), (b))

#define NEGATE(a) UNARY(NEGATE, a)
#define ABS(a) UNARY(ABS, a)
#define NOT(a) UNARY(NOT, a)
#define ADD(a, b) BINARY(ADD, a, b)
#define SUBTRACT(a, b) BINARY(SUBTRACT, a, b)
#define MULTIPLY(a, b) BINARY(MULTIPLY, a, b)
#define DIVIDE(a, b) BINARY(DIVIDE, a, b)
#define MINIMUM(a, b) BINARY(MINIMUM, a, b)
#define MAXIMUM(a, b) BINARY(MAXIMUM, a, b)
#define EQUAL(a, b) BINARY(EQUAL, a, b)
#define NOT_EQUAL(a, b) BINARY(NOT_EQUAL, a, b)
#define LESS(a, b) BINARY(LESS, a, b)
#define LESS_EQUAL(a, b) BINARY(LESS_EQUAL, a, b)
#define AND(a, b) BINARY(AND, a, b)
#define OR(a, b) BINARY(OR, a, b)

// With a number on the right.
#define WITH(op, a, value) formula_with(pool, OP_##op, (a), (value))
#define PLUS(a, value) WITH(ADD, a, value)
#define TIMES(a, value) WITH(MULTIPLY, a, value)
#define IS(a, value) WITH(EQUAL, a, value)
#define BELOW(a, value) WITH(LESS, a, value)
#define ABOVE(a, value) formula_from(pool, OP_LESS, (value), (a))
// With a number on the left.
#define FROM(value, a) formula_from(pool, OP_SUBTRACT, (value), (a))
#define OVER(value, a) formula_from(pool, OP_DIVIDE, (value), (a))

static inline const Expr *formula_with(ExprPool *pool, Op op, const Expr *a, double value) {
    return expr_binary(pool, op, a, CONSTANT(a, value));
}

static inline const Expr *formula_from(ExprPool *pool, Op op, double value, const Expr *a) {
    return expr_binary(pool, op, CONSTANT(a, value), a);
}
