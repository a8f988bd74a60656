#include "compiler/import/onnx/tensor_data.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/integer.h"

enum { LOCATION_EXTERNAL = 1, MAX_WEIGHT_NAME_BYTES = 200 };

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

static int64_t stored_bytes(const Onnx__Tensor *tensor) {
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
            return FAIL(error, STATUS_INVALID, "a size is negative, or the total is too large");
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

static Status set_data(Arena *arena, Onnx__Tensor *tensor, Bytes data, Error *error) {
    if (data.size != (uint64_t)stored_bytes(tensor)) {
        TensorType type = declared_type(tensor);
        return FAIL(error, STATUS_INVALID, "it has %zu bytes of data, but %s takes %lld", data.size,
                    tensor_type_text(&type).text, (long long)stored_bytes(tensor));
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
    return set_data(file->arena, tensor, raw.size ? raw : typed_data(file->arena, tensor), error);
}

static Status blame(const OnnxFile *file, const Onnx__Tensor *tensor, Error *error) {
    return error_prefix(error, "the tensor \"%s\"", onnx_printable(file->arena, tensor->name));
}

Status onnx_decode_tensors(OnnxFile *file, Error *error) {
    FOR_EACH (each, file->tensors) {
        Onnx__Tensor *tensor = *each;
        if (decode(file, tensor, error) != STATUS_OK) {
            return blame(file, tensor, error);
        }
        tensor->has_raw_offset = tensor->has_raw_bytes = false;
        tensor->n_floats = tensor->n_doubles = 0;
        tensor->n_int32s = tensor->n_int64s = tensor->n_uint64s = 0;
    }
    return STATUS_OK;
}

static const char *external_entry(const Onnx__Tensor *tensor, const char *key) {
    FOR_EACH_FIELD(entry, tensor, external) {
        if (strcmp((*entry)->key, key) == 0) {
            return (*entry)->value;
        }
    }
    return "";
}

static bool parse_count(const char *text, uint64_t *count) {
    char *end = NULL;
    errno = 0;
    *count = *text ? strtoull(text, &end, 10) : *count;
    return !*text || (*text >= '0' && *text <= '9' && !*end && errno == 0);
}

static bool climbs(const char *location) {
    int depth = 0;
    for (const char *at = location; *at && depth >= 0; at += strspn(at, "/")) {
        size_t length = strcspn(at, "/");
        bool dots = length <= 2 && strspn(at, ".") == length;
        depth += dots ? 1 - (int)length : 1;
        at += length;
    }
    return depth < 0 || location[0] == '/';
}

static bool lies_in(const char *real, const char *folder) {
    Path resolved;
    size_t length = realpath(folder, resolved.text) ? strlen(resolved.text) : 0;
    return length > 0 && strncmp(real, resolved.text, length) == 0 &&
           (real[length] == '/' || length == 1);
}

// A link may also lead to the folder that the model's own link leads to, as in Hugging Face's
// cache.
static Status resolve(const OnnxFile *file, const char *location, Path *real, Error *error) {
    const char *shown = onnx_printable(file->arena, location);
    Path folder = path_parent(file->path);
    Path path;
    Path model;
    struct stat status;
    TRY(path_format(&path, error, "%s/%s", folder.text, location));
    if (!climbs(location) && !realpath(path.text, real->text)) {
        return errno == ENOENT
                   ? FAIL(error, STATUS_NOT_FOUND,
                          "its external data is missing: \"%s\" must be beside the model", shown)
                   : error_from_errno(error, "its external data \"%s\"", shown);
    }
    if (climbs(location) || !(lies_in(real->text, folder.text) ||
                              (realpath(file->path, model.text) &&
                               lies_in(real->text, path_parent(model.text).text)))) {
        return FAIL(error, STATUS_INVALID,
                    "the path of its external data, \"%s\", leaves the model's folder", shown);
    }
    if (stat(real->text, &status) != 0 || !S_ISREG(status.st_mode)) {
        return FAIL(error, STATUS_INVALID, "its external data \"%s\" is not a file", shown);
    }
    return STATUS_OK;
}

static Status map_data(OnnxFile *file, Names *mapped, const char *location, Bytes *bytes,
                       Error *error) {
    DataFile *data = (DataFile *)names_find(mapped, bytes_of_text(location));
    if (!data) {
        Path real;
        TRY(resolve(file, location, &real, error));
        data = NEW(file->arena, DataFile);
        data->path = arena_format(file->arena, "%s", real.text);
        PUSH(file->arena, &file->data_files, data);
        TRY(file_map(data->path, &data->file, error));
        names_set(file->arena, mapped, bytes_of_text(location), data);
    }
    *bytes = data->file.bytes;
    if (model_is_lfs_pointer(*bytes)) {
        return FAIL(error, STATUS_INVALID,
                    "its external data \"%s\" is a Git LFS pointer: run `git lfs pull`",
                    onnx_printable(file->arena, location));
    }
    return STATUS_OK;
}

static Status load_external(OnnxFile *file, Names *mapped, Onnx__Tensor *tensor, Error *error) {
    const char *location = external_entry(tensor, "location");
    uint64_t offset = 0;
    uint64_t length = (uint64_t)stored_bytes(tensor);
    if (!*location || !parse_count(external_entry(tensor, "offset"), &offset) ||
        !parse_count(external_entry(tensor, "length"), &length)) {
        return FAIL(error, STATUS_INVALID,
                    "its external data needs a location, and numbers as its offset and length");
    }
    Bytes bytes = {0};
    TRY(map_data(file, mapped, location, &bytes, error));
    if (offset > bytes.size || length > bytes.size - offset) {
        return FAIL(error, STATUS_INVALID,
                    "its external data is truncated: \"%s\" has %zu bytes, and the tensor is %llu "
                    "bytes from byte %llu",
                    onnx_printable(file->arena, location), bytes.size, (unsigned long long)length,
                    (unsigned long long)offset);
    }
    return set_data(file->arena, tensor, (Bytes){bytes.data + offset, length}, error);
}

// Zero points of symmetric quantisation are such, and cost work unless they are known.
static bool is_zero_vector(const Onnx__Tensor *tensor) {
    const ProtobufCBinaryData *raw = &tensor->raw;
    return tensor->n_dims == 1 && !element_is_float(onnx_type(tensor->type).element) &&
           raw->data[0] == 0 && memcmp(raw->data, raw->data + 1, raw->len - 1) == 0;
}

// A weight keeps its own name, by which users know it, where that is plain and unique.
static char *weight_name(Model *model, Names *taken, const Onnx__Tensor *tensor) {
    char *name = tensor->name;
    bool plain = *name && *name != '#' && strlen(name) <= MAX_WEIGHT_NAME_BYTES;
    for (const char *at = name; *at; at++) {
        plain &= *at >= ' ' && *at <= '~';
    }
    if (!plain || names_find(taken, bytes_of_text(name))) {
        return arena_format(&model->arena, "#constant.%d", model->tensors.count);
    }
    names_set(&model->arena, taken, bytes_of_text(name), tensor);
    return name;
}

static Status load(Model *model, Names *mapped, Names *taken, Onnx__Tensor *tensor, Error *error) {
    if (*tensor->weight || tensor->zeros) {
        return FAIL(error, STATUS_INVALID, "the file has no data for it");
    }
    if (tensor->location == LOCATION_EXTERNAL) {
        TRY(load_external(model->onnx, mapped, tensor, error));
    }
    if (tensor->raw.len <= MODEL_LARGE_CONSTANT_BYTES) {
        return STATUS_OK;
    }
    tensor->has_raw = false;
    tensor->has_zeros = tensor->zeros = is_zero_vector(tensor);
    if (!tensor->zeros) {
        tensor->weight = weight_name(model, taken, tensor);
        Bytes data = {tensor->raw.data, tensor->raw.len};
        PUSH(&model->arena, &model->tensors,
             (ModelTensor){tensor->weight, onnx_stored_type(tensor), data});
    }
    return STATUS_OK;
}

Status onnx_load_data(Model *model, Error *error) {
    OnnxFile *file = model->onnx;
    Names mapped = {0};
    Names taken = {0};
    FOR_EACH (each, file->tensors) {
        Onnx__Tensor *tensor = *each;
        if (onnx_type(tensor->type).supported &&
            load(model, &mapped, &taken, tensor, error) != STATUS_OK) {
            blame(file, tensor, error);
            return onnx_locate(file->path, error);
        }
        tensor->n_external = 0;
        tensor->has_location = false;
    }
    return STATUS_OK;
}
