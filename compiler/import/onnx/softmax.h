// Softmax, LogSoftmax and Hardmax.
#pragma once

#include "compiler/import/onnx/reduction.h"

// These give widened elements. With `guarded`, a row of -infinity becomes zeros and not NaN.
Tensor *softmax_along(const Call *call, Tensor *tensor, Integers axes, bool guarded);
Tensor *softmax_log_along(const Call *call, Tensor *tensor, Integers axes);
