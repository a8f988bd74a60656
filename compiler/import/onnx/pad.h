// Operators that put a border around a tensor.
#pragma once

#include "compiler/import/onnx/call.h"

// Adds elements of `value` at the ends of one axis.
Tensor *pad_along(const Call *call, Tensor *tensor, int axis, const Expr *low, const Expr *high,
                  const Expr *value);
