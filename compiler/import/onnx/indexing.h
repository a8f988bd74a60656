// Operators that read and write at positions that another tensor holds.
#pragma once

#include "compiler/import/onnx/call.h"

// As the operator Gather. A quantised table is not expanded first.
Tensor *indexing_gather(const Call *call, const OnnxValue *table, Tensor *indices, int axis);
// The same, for indices that are known to be in range.
Tensor *indexing_take(const Call *call, const OnnxValue *table, Tensor *indices, int axis);
// Fails the call if `index` is outside an axis of this size at any point of `domain`.
void indexing_check(const Call *call, Shape domain, const Expr *index, const Expr *size,
                    bool may_count_from_end);
