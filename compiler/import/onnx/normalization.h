// Softmax, and the operators that scale rows, channels or groups by their statistics.
#pragma once

#include "compiler/import/onnx/reduction.h"

// These give widened elements. With `guarded`, a row of -infinity becomes zeros and not NaN.
Tensor *normalization_softmax(const Call *call, Tensor *tensor, Integers axes, bool guarded);
Tensor *normalization_log_softmax(const Call *call, Tensor *tensor, Integers axes);
