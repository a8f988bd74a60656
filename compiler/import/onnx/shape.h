// Operators that ask for a tensor's shape, or give its elements another.
#pragma once

#include "compiler/import/onnx/call.h"

// Swaps the last two axes, and keeps what is known of its quantisation.
const OnnxValue *shape_transpose_matrices(const Call *call, const OnnxValue *value);

// With a new dimension of 1 at `axis`, and without the one there, whose element `index` is kept.
Tensor *shape_unsqueeze(const Call *call, Tensor *tensor, int axis);
Tensor *shape_take(const Call *call, Tensor *tensor, int axis, const Expr *index);
// As a vector.
Tensor *shape_flatten(const Call *call, Tensor *tensor);
// Moves one axis, and keeps the order of the others.
Tensor *shape_move_axis(const Call *call, Tensor *tensor, int from, int to);
// Checks the ranks and the types.
Tensor *shape_concatenate(const Call *call, TensorList tensors, int64_t axis);
