// Operators whose weights are packed, several to a byte.
#pragma once

#include "compiler/import/onnx/call.h"

// The accuracy_level at which activations are rounded to int8.
enum { ACCURACY_OF_INT8 = 4 };

// ONNX Runtime's format of so many bits, whose zero point is in the middle of the range.
const BlockFormat *packed_format(const Call *call, int64_t bits);
// The codes that a ui8 tensor packs along its last axis, which then has `count` elements.
Tensor *packed_codes(const Call *call, Tensor *bytes, const Expr *count, const BlockFormat *format);
