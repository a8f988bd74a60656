// Operators that reduce sliding windows, or whole images.
#pragma once

#include "compiler/import/onnx/call.h"

// The means that AveragePool gives with the call's attributes, or GlobalAveragePool if it has no
// kernel_shape. They are widened.
Tensor *pooling_average(const Call *call, Tensor *tensor);
