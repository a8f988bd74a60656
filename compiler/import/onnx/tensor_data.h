// The element types of ONNX, and the data of its constants.
#pragma once

#include "compiler/import/onnx/file.h"

// A tensor's `location`, where its data is in another file.
enum { LOCATION_EXTERNAL = 1 };

typedef struct {
    const char *name;
    bool supported;
    ElementType element;
    // 4 or 2 for integers that a constant packs into bytes, and that compute as 8-bit ones; or 0.
    int packed_bits;
} OnnxType;

OnnxType onnx_type(int64_t code);
// The reverse, for an element type that ONNX has.
int onnx_type_code(ElementType element);

// How a constant of a supported type is stored: packed integers are a vector of bytes.
TensorType onnx_stored_type(const Onnx__Tensor *tensor);
int64_t onnx_stored_bytes(const Onnx__Tensor *tensor);

// Leaves the data of each tensor in its `raw`, if that is in the file.
Status onnx_decode_tensors(OnnxFile *file, Error *error);
// Makes `data` its `raw`, if it has the right size.
Status onnx_set_data(Arena *arena, Onnx__Tensor *tensor, Bytes data, Error *error);
// Puts the tensor's name before the message, and returns its status.
Status onnx_blame_tensor(const OnnxFile *file, const Onnx__Tensor *tensor, Error *error);
