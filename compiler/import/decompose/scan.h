// Running sums and their like.
#pragma once

#include "compiler/import/decompose/combiner.h"

// A scan does this much work for each element, and scans the totals of its blocks again.
enum { SCAN_BLOCK = 16 };

// Each element becomes the combination of all up to it, from the start or from the end.
TensorList build_scan(Builder *builder, TensorList tensors, int axis, bool backward,
                      Combiner combiner, ExprList identity);
// The same for one tensor, where `op` has a reduction_identity.
Tensor *build_cumulative(Builder *builder, Tensor *tensor, int axis, Op op, bool backward);
