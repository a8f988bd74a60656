// A tensor in the host's memory.
#pragma once

#include "base/element.h"

// Its sizes are static, and its elements dense, row-major, little-endian and aligned. It borrows
// `data`, which may be NULL where there are no elements.
typedef struct {
    TensorType type;
    const void *data;
} HostTensor;

static inline Bytes host_tensor_bytes(const HostTensor *tensor) {
    return (Bytes){tensor->data, (size_t)tensor_type_bytes(&tensor->type)};
}

static inline int64_t host_tensor_count(const HostTensor *tensor) {
    return tensor_type_bytes(&tensor->type) / element_info(tensor->type.element)->bytes;
}
