// Operators that quantise and dequantise, and those that take quantised operands.
#pragma once

#include "compiler/import/onnx/call.h"

// The floats that input `integers` stands for, with the scale and the zero point in other inputs.
// A vector of scales runs along `axis`.
const OnnxValue *quantization_input(const Call *call, int integers, int scale, int zero,
                                    int64_t axis);
