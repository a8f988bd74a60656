// The element types of ONNX, and the data of its constants, in the file or beside it.
#pragma once

#include "compiler/import/onnx/file.h"

typedef struct {
    const char *name;
    bool supported;
    ElementType element;
    // 4 or 2 for integers that a constant packs into bytes, and that compute as 8-bit ones; or 0.
    int packed_bits;
} OnnxType;

OnnxType onnx_type(int64_t code);

// How a constant of a supported type is stored: packed integers are a vector of bytes.
TensorType onnx_stored_type(const Onnx__Tensor *tensor);

// Leaves the data of each tensor in its `raw`, if that is in the file.
Status onnx_decode_tensors(OnnxFile *file, Error *error);
