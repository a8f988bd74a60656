// Finds the data that lies beside a model, and sets large tensors apart as weights.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "compiler/import/onnx/ml/draft.h"

enum { MAX_WEIGHT_NAME_BYTES = 200 };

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
    uint64_t length = (uint64_t)onnx_stored_bytes(tensor);
    if (!*location || !parse_count(external_entry(tensor, "offset"), &offset) ||
        !parse_count(external_entry(tensor, "length"), &length)) {
        return FAIL(
            error, STATUS_INVALID,
            "its external_data needs a location, and its offset and length must be numbers");
    }
    Bytes bytes = {0};
    TRY(map_data(file, mapped, location, &bytes, error));
    if (offset > bytes.size || length > bytes.size - offset) {
        return FAIL(error, STATUS_INVALID,
                    "its external data is truncated: \"%s\" has %zu bytes, but the tensor needs "
                    "%llu bytes at offset %llu",
                    onnx_printable(file->arena, location), bytes.size, (unsigned long long)length,
                    (unsigned long long)offset);
    }
    return onnx_set_data(file->arena, tensor, (Bytes){bytes.data + offset, length}, error);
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
    const char *prefix = model->onnx->weight_prefix ? model->onnx->weight_prefix : "";
    if (!plain || names_find(taken, bytes_of_text(name))) {
        return arena_format(&model->arena, "%s#constant.%d", prefix, model->tensors.count);
    }
    names_set(&model->arena, taken, bytes_of_text(name), tensor);
    return arena_format(&model->arena, "%s%s", prefix, name);
}

static Status load(OnnxFile *file, Names *mapped, Onnx__Tensor *tensor, Error *error) {
    if (*tensor->weight || tensor->zeros) {
        return FAIL(error, STATUS_INVALID, "the file has no data for it");
    }
    return tensor->location == LOCATION_EXTERNAL ? load_external(file, mapped, tensor, error)
                                                 : STATUS_OK;
}

static void set_apart(Model *model, Names *taken, Onnx__Tensor *tensor) {
    tensor->has_raw = false;
    tensor->has_zeros = tensor->zeros = is_zero_vector(tensor);
    if (!tensor->zeros) {
        tensor->weight = weight_name(model, taken, tensor);
        Bytes data = {tensor->raw.data, tensor->raw.len};
        PUSH(&model->arena, &model->tensors,
             (ModelTensor){tensor->weight, onnx_stored_type(tensor), data});
    }
}

Status onnx_load_data(Model *model, Error *error) {
    OnnxFile *file = model->onnx;
    Names mapped = {0};
    Names taken = {0};
    FOR_EACH (each, file->tensors) {
        Onnx__Tensor *tensor = *each;
        if (onnx_type(tensor->type).supported && load(file, &mapped, tensor, error) != STATUS_OK) {
            onnx_blame_tensor(file, tensor, error);
            return onnx_locate(file->path, error);
        }
        tensor->n_external = 0;
        tensor->has_location = false;
    }
    if (onnx_prepare(model, error) != STATUS_OK) {
        return onnx_locate(file->path, error);
    }
    FOR_EACH (tensor, file->tensors) {
        if ((*tensor)->raw.len > MODEL_LARGE_CONSTANT_BYTES &&
            onnx_type((*tensor)->type).supported) {
            set_apart(model, &taken, *tensor);
        }
    }
    return STATUS_OK;
}
