// The activation functions that are operators of their own, and parts of others.
#pragma once

#include "compiler/graph/expr.h"

typedef struct {
    const char *name;
    const Expr *(*apply)(ExprPool *pool, const Expr *x, double alpha, double beta);
    int parameter_count;
    double alpha, beta; // the defaults
} Activation;

// By the name of its operator, in any case; or NULL. They take f32 or f64.
const Activation *activation_find(const char *name);
