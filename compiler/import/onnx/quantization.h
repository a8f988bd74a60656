// Operators that quantise and dequantise, and those that take quantised operands.
#pragma once

#include "compiler/import/onnx/call.h"

// The floats that input `integers` stands for, with the scale and the zero point in other inputs.
// A vector of scales runs along `axis`.
const OnnxValue *quantization_input(const Call *call, int integers, int scale, int zero,
                                    int64_t axis);

// Checks a scale and a zero point, which may be NULL, against the data's shape. It has no codes.
Quantized quantization_form(const Call *call, Shape data, Tensor *scale, Tensor *zero, int64_t axis,
                            int64_t block);
// The form with the codes of a value, which may be of fewer than 8 bits.
Quantized quantization_with_codes(Quantized form, const OnnxValue *codes);
// To ui8, over a range that holds every element and zero.
Quantized quantization_dynamic(const Call *call, Tensor *tensor);
// The floats that a form stands for.
OnnxValue *quantization_value(const Call *call, Quantized form, ElementType type);
// Returns the matrix product plus `bias`, which may be NULL.
void quantization_return_product(Call *call, const OnnxValue *lhs, const OnnxValue *rhs,
                                 Tensor *bias, ElementType type);
