// Operators that read and write at positions that another tensor holds.
#pragma once

#include "compiler/import/onnx/call.h"

// As the operator Gather. A quantised table is not expanded first.
Tensor *indexing_gather(const Call *call, const Value *table, Tensor *indices, int axis);
