// A tensor in the host's memory.
#pragma once

#include <string.h>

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

// Elements are read and written as parts: a complex element has two, and any other has one.
static inline ElementType element_part(ElementType type) {
    if (element_info(type)->kind != KIND_COMPLEX) {
        return type;
    }
    return type == ELEMENT_C64 ? ELEMENT_F32 : ELEMENT_F64;
}

static inline int64_t element_part_count(ElementType type) {
    return element_part(type) == type ? 1 : 2;
}

static inline uint64_t host_tensor_part(const HostTensor *tensor, int64_t index) {
    int64_t bytes = element_info(element_part(tensor->type.element))->bytes;
    uint64_t bits = 0;
    memcpy(&bits, (const uint8_t *)tensor->data + (index * bytes), (size_t)bytes);
    return bits;
}
