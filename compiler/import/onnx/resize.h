// Resize, and the filters that it shares with the operators that sample at given points.
#pragma once

#include "compiler/graph/expr.h"

// The weight of an element at this distance from the point. `slope` shapes the cubic filter.
const Expr *resize_linear_weight(ExprPool *pool, const Expr *distance);
const Expr *resize_cubic_weight(ExprPool *pool, const Expr *distance, double slope);
