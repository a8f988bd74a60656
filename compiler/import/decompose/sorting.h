// Sorting, and picking the largest elements.
#pragma once

#include "compiler/import/decompose/builder.h"

// Sorts tensors of one shape together, stably. `precedes` says whether the elements that are
// OP_STATEs belong before those that are OP_ITEMs. Whatever it says, the result is a permutation.
TensorList build_sort(Builder *builder, TensorList tensors, int axis, const Expr *precedes);
// The `count` largest or smallest elements along the last axis, in IEEE 754's total order and the
// earlier of equal ones first; and then their positions, as i32.
TensorList build_top_k(Builder *builder, Tensor *tensor, const Expr *count, bool largest);
