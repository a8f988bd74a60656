// Constants: those of the file, and those that operators make from sizes.
#pragma once

#include "compiler/import/onnx/call.h"

const OnnxValue *constant_value(const Call *call, const Onnx__Tensor *tensor);
