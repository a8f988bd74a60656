// The operations of op.h on single values, in plain C: for folding, and for the reference device.
#pragma once

#include "compiler/graph/op.h"

// A float's bits, an unsigned integer or i1 zero-extended, or a signed integer sign-extended.
typedef uint64_t Scalar;

// Keeps the bits that `type` has, and extends them.
Scalar scalar_wrap(ElementType type, uint64_t bits);
Scalar scalar_load(ElementType type, const void *data, int64_t position);
void scalar_store(ElementType type, void *data, int64_t position, Scalar value);

// `op` is OP_ADD or later. `type` is the result's type, and `from` that of the first operand.
Scalar scalar_apply(Op op, ElementType type, ElementType from, const Scalar *operands);
