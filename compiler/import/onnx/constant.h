// Constants: those of the file, and those that operators make from sizes.
#pragma once

#include "compiler/import/onnx/call.h"

const Value *constant_value(const Call *call, const Onnx__Tensor *tensor);
// Integer number `address` of those that `bytes`, a ui8 tensor, holds along its last axis, the
// least significant bits first. `position` is over its other axes.
const Expr *constant_unpack(const Call *call, Tensor *bytes, const Expr *const *position,
                            const Expr *address, int bits, ElementType type);
