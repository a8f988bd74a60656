// NumPy's broadcasting over sizes that may be dynamic.
#pragma once

#include "compiler/import/onnx/shorthand.h"

const Expr *broadcast_sizes(const Call *call, const Expr *a, const Expr *b);
Shape broadcast_shapes(const Call *call, Shape a, Shape b);
// The element that stands at `position` of `domain`, whose last dimensions are the tensor's.
const Expr *broadcast_read_at(const Call *call, Tensor *tensor, Shape domain,
                              const Expr *const *position);
// The same, at the domain's own indices.
const Expr *broadcast_read(const Call *call, Tensor *tensor, Shape domain);
// The same, widened, for a tensor of rank 1 that runs along `axis`.
const Expr *broadcast_read_along(const Call *call, Tensor *vector, Shape domain, int axis);
Tensor *broadcast_to(const Call *call, Tensor *tensor, Shape domain);
// The tensor with a binary `op` applied to it and to `other`, unless that is NULL.
Tensor *broadcast_apply(const Call *call, Op op, Tensor *tensor, Tensor *other);
