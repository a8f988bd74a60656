// Operators that scale rows, channels or groups by their statistics.
#pragma once

#include "compiler/import/onnx/call.h"

// Along the last axis. The result has the type of `gains`.
Tensor *normalization_rms(const Call *call, Tensor *tensor, Tensor *gains, double epsilon);
