// Operators that take parts of a tensor, or rearrange it along an axis.
#pragma once

#include "compiler/import/onnx/call.h"

// The `count` elements from `start` on, along one axis.
Tensor *slice_along(const Call *call, Tensor *tensor, int axis, const Expr *start,
                    const Expr *count);
// Fails the call unless parts that add up to `total` fill an axis of this size.
void slice_check_total(const Call *call, const Expr *total, const Expr *size);
// The parts, of these sizes, that the tensor is made of along one axis.
TensorList slice_apart(const Call *call, Tensor *tensor, int axis, ExprList sizes);
// Fails the call unless each of `lengths` is from 0 to `size`.
void slice_check_lengths(const Call *call, Tensor *lengths, const Expr *size);
