#include "compiler/import/onnx/tensor_data.h"

#include <string.h>

#include "base/integer.h"

static const OnnxType TYPES[] = {
    {"undefined"},
    {"float", true, ELEMENT_F32},
    {"uint8", true, ELEMENT_U8},
    {"int8", true, ELEMENT_I8},
    {"uint16", true, ELEMENT_U16},
    {"int16", true, ELEMENT_I16},
    {"int32", true, ELEMENT_I32},
    {"int64", true, ELEMENT_I64},
    {"string"},
    {"bool", true, ELEMENT_I1},
    {"float16", true, ELEMENT_F16},
    {"double", true, ELEMENT_F64},
    {"uint32", true, ELEMENT_U32},
    {"uint64", true, ELEMENT_U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", true, ELEMENT_BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4", true, ELEMENT_U8, 4},
    {"int4", true, ELEMENT_I8, 4},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", true, ELEMENT_U8, 2},
    {"int2", true, ELEMENT_I8, 2},
};

OnnxType onnx_type(int64_t code) {
    return (uint64_t)code < COUNT_OF(TYPES) ? TYPES[code] : (OnnxType){"unknown to croft"};
}

int onnx_type_code(ElementType element) {
    for (int code = 0; code < (int)COUNT_OF(TYPES); code++) {
        if (TYPES[code].supported && TYPES[code].element == element) {
            return code;
        }
    }
    return 0;
}

static TensorType declared_type(const Onnx__Tensor *tensor) {
    TensorType type = {onnx_type(tensor->type).element, (int)tensor->n_dims};
    for (int i = 0; i < type.rank; i++) {
        type.dims[i] = tensor->dims[i];
    }
    return type;
}

TensorType onnx_stored_type(const Onnx__Tensor *tensor) {
    TensorType type = declared_type(tensor);
    int bits = onnx_type(tensor->type).packed_bits;
    return bits ? (TensorType){ELEMENT_U8, 1, {ceil_divide(tensor_type_bytes(&type), 8 / bits)}}
                : type;
}

int64_t onnx_stored_bytes(const Onnx__Tensor *tensor) {
    TensorType type = onnx_stored_type(tensor);
    return tensor_type_bytes(&type);
}

static Status check_shape(const Onnx__Tensor *tensor, Error *error) {
    if (tensor->n_dims > MAX_RANK) {
        return FAIL(error, STATUS_UNSUPPORTED, "unsupported rank %zu: the limit is %d",
                    tensor->n_dims, MAX_RANK);
    }
    int64_t count = 1;
    FOR_EACH_FIELD(size, tensor, dims) {
        if (*size < 0 || __builtin_mul_overflow(count, larger(*size, 1), &count) ||
            count > INDEX_LIMIT) {
            return FAIL(error, STATUS_INVALID,
                        "its shape has a negative size, or too many elements");
        }
    }
    return STATUS_OK;
}

// The low `width` bytes of each of the numbers.
static Bytes narrowed(Arena *arena, const void *numbers, size_t count, size_t number_bytes,
                      size_t width) {
    if (width >= number_bytes) {
        return (Bytes){numbers, count * number_bytes};
    }
    uint8_t *bytes = arena_allocate(arena, count, width);
    for (size_t i = 0; i < count; i++) {
        memcpy(bytes + (i * width), (const uint8_t *)numbers + (i * number_bytes), width);
    }
    return (Bytes){bytes, count * width};
}

static Bytes typed_data(Arena *arena, const Onnx__Tensor *tensor) {
    ElementType element = onnx_stored_type(tensor).element;
    size_t width = (size_t)element_info(element)->bytes;
    if (element == ELEMENT_F32) {
        return narrowed(arena, tensor->floats, tensor->n_floats, sizeof(float), width);
    }
    if (element == ELEMENT_F64) {
        return narrowed(arena, tensor->doubles, tensor->n_doubles, sizeof(double), width);
    }
    if (element == ELEMENT_I64) {
        return narrowed(arena, tensor->int64s, tensor->n_int64s, sizeof(int64_t), width);
    }
    if (element == ELEMENT_U32 || element == ELEMENT_U64) {
        return narrowed(arena, tensor->uint64s, tensor->n_uint64s, sizeof(uint64_t), width);
    }
    return narrowed(arena, tensor->int32s, tensor->n_int32s, sizeof(int32_t), width);
}

Status onnx_set_data(Arena *arena, Onnx__Tensor *tensor, Bytes data, Error *error) {
    if (data.size != (uint64_t)onnx_stored_bytes(tensor)) {
        TensorType type = declared_type(tensor);
        return FAIL(error, STATUS_INVALID, "it has %zu bytes of data, but %s takes %lld", data.size,
                    tensor_type_text(&type).text, (long long)onnx_stored_bytes(tensor));
    }
    tensor->has_raw = true;
    tensor->raw = (ProtobufCBinaryData){data.size, (uint8_t *)(data.size ? data.data : NULL)};
    if (onnx_type(tensor->type).element == ELEMENT_I1) {
        tensor->raw.data = NEW_ARRAY(arena, uint8_t, data.size);
        for (size_t i = 0; i < data.size; i++) {
            tensor->raw.data[i] = data.data[i] != 0;
        }
    }
    return STATUS_OK;
}

static Status decode(OnnxFile *file, Onnx__Tensor *tensor, Error *error) {
    TRY(check_shape(tensor, error));
    bool elsewhere = tensor->location == LOCATION_EXTERNAL || *tensor->weight || tensor->zeros;
    if (!onnx_type(tensor->type).supported || elsewhere) {
        return STATUS_OK;
    }
    if (tensor->raw_offset > file->bytes.size ||
        tensor->raw_bytes > file->bytes.size - tensor->raw_offset) {
        return FAIL(error, STATUS_INVALID, "its data lies outside the file");
    }
    Bytes raw = {file->bytes.data + tensor->raw_offset, tensor->raw_bytes};
    return onnx_set_data(file->arena, tensor, raw.size ? raw : typed_data(file->arena, tensor),
                         error);
}

Status onnx_blame_tensor(const OnnxFile *file, const Onnx__Tensor *tensor, Error *error) {
    return error_prefix(error, "the tensor \"%s\"", onnx_printable(file->arena, tensor->name));
}

Status onnx_decode_tensors(OnnxFile *file, Error *error) {
    FOR_EACH (each, file->tensors) {
        Onnx__Tensor *tensor = *each;
        if (decode(file, tensor, error) != STATUS_OK) {
            return onnx_blame_tensor(file, tensor, error);
        }
        tensor->has_raw_offset = tensor->has_raw_bytes = false;
        tensor->n_floats = tensor->n_doubles = 0;
        tensor->n_int32s = tensor->n_int64s = tensor->n_uint64s = 0;
    }
    return STATUS_OK;
}
