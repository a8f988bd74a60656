// Reductions over whole dimensions.
#pragma once

#include "compiler/import/decompose/combiner.h"

// One node that combines `items` over `steps`. Sums of 16-bit floats are kept in f32.
TensorList build_fold(Builder *builder, Shape domain, Shape steps, Combiner combiner,
                      ExprList initial, ExprList items);
Array build_sum(Builder *builder, Shape domain, Shape steps, Number item);
TensorList build_reduce(Builder *builder, TensorList tensors, Integers axes, Combiner combiner,
                        ExprList initial);
// The same for one tensor, where `op` has a reduction_identity.
Tensor *build_reduce_by(Builder *builder, Tensor *tensor, Integers axes, Op op);

// A node that takes its steps in order, and has no values yet. `next` is over states and steps.
Node *build_ordered_node(Builder *builder, Shape domain, Shape steps, ExprList initial,
                         ExprList next);
// Gives it these values.
TensorList build_yield_states(Builder *builder, Node *node, ExprList states);
// Whether an item is the one that a maximum or a minimum gave, where a NaN wins.
const Expr *build_is_extreme(ExprPool *pool, const Expr *item, const Expr *extreme);
