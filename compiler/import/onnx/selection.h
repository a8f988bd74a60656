// Operators that pick elements by their values, so that the data may decide a result's size.
#pragma once

#include "compiler/import/decompose/compaction.h"
#include "compiler/import/onnx/call.h"

// The addresses of the elements that are not zero. Their number is read back.
Kept selection_keep(const Call *call, Tensor *flags);
// An element of a vector of integers, as an index.
const Expr *selection_position(const Call *call, Tensor *vector, const Expr *index);
// The position in `shape` of the address that `addresses` has at `index`, along axis `entry`.
const Expr *selection_coordinate(const Call *call, Shape shape, Tensor *addresses,
                                 const Expr *index, const Expr *entry);
// The call's first input, flattened unless it names an axis.
Tensor *selection_along_axis(const Call *call, int *axis);
