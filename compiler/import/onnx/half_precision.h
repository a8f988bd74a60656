// What f16 means in an ONNX model. ONNX Runtime's CPU provider keeps the results of arithmetic in
// f32 until they leave a graph, and models rely on that: a norm that is written out in ops squares
// numbers in the hundreds. So croft does the same.
#pragma once

#include "compiler/import/onnx/call.h"

// Redoes the graph's f16 arithmetic in f32. Weights, inputs, results, what a block yields and
// copies of those stay f16, and so do the tensors in `rounded`.
void half_precision_widen(Graph *graph, TensorList rounded);
// The tensor, rounded to its type whatever made it.
Tensor *half_precision_round(const Call *call, Tensor *tensor);
// As the operator Cast, with the roundings that a model may rely on.
Tensor *half_precision_cast(const Call *call, const OnnxValue *value, ElementType type);
