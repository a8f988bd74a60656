// A safetensors file is the length of a JSON header in 8 bytes, the header, and the data. The
// header maps each key to {"dtype", "shape", "data_offsets"}. An index maps keys to files in
// "weight_map".
#include "base/checkpoint.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 * 1000 * 1000 }; // the format's own limit

static const char *keep_text(Checkpoint *checkpoint, const char *text) {
    return arena_copy(&checkpoint->arena, text, strlen(text));
}

static bool find_element(const char *name, ElementType *type) {
    for (int i = 0; i < ELEMENT_TYPE_COUNT; i++) {
        const char *known = element_info((ElementType)i)->safetensors;
        if (known && strcmp(known, name) == 0) {
            *type = (ElementType)i;
            return true;
        }
    }
    return false;
}

static Status parse_shape(const json_t *shape, TensorType *type, Error *error) {
    if (json_array_size(shape) > MAX_RANK) {
        return FAIL(error, STATUS_TOO_LARGE, "it has more than %d dimensions", MAX_RANK);
    }
    bool valid = json_is_array(shape);
    for (type->rank = 0; valid && (size_t)type->rank < json_array_size(shape); type->rank++) {
        const json_t *size = json_array_get(shape, (size_t)type->rank);
        type->dims[type->rank] = json_integer_value(size);
        valid = json_is_integer(size) && type->dims[type->rank] >= 0;
    }
    return valid ? STATUS_OK : FAIL(error, STATUS_INVALID, "its shape is not a list of sizes");
}

static Status parse_tensor(Checkpoint *checkpoint, json_t *entry, Bytes data,
                           CheckpointTensor *tensor, Error *error) {
    const char *dtype = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    json_error_t fault;
    if (json_unpack_ex(entry, &fault, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
                       "data_offsets", &begin, &end) != 0) {
        return FAIL(error, STATUS_INVALID, "%s", fault.text);
    }
    TRY(parse_shape(shape, &tensor->type, error));
    if (begin < 0 || end < begin) {
        return FAIL(error, STATUS_INVALID, "its data_offsets are not a range");
    }
    if ((size_t)end > data.size) {
        return FAIL(error, STATUS_INVALID,
                    "the file is cut short: it has %zu bytes of data, but needs %lld", data.size,
                    end);
    }
    tensor->bytes = (Bytes){data.data + begin, (size_t)(end - begin)};
    if (!find_element(dtype, &tensor->type.element)) {
        tensor->foreign_type = keep_text(checkpoint, dtype);
    } else if (tensor_type_bytes(&tensor->type) != end - begin) {
        return FAIL(error, STATUS_INVALID, "it has %lld bytes, which is the wrong size for %s",
                    end - begin, tensor_type_text(&tensor->type).text);
    }
    return STATUS_OK;
}

// The length of the header, or 0 if this is not a safetensors file.
static uint64_t header_length(Bytes file) {
    uint64_t length = 0;
    if (file.size > LENGTH_BYTES) {
        memcpy(&length, file.data, LENGTH_BYTES);
    }
    return length <= MAX_HEADER_BYTES ? length : 0;
}

static Status refuse_other_format(const char *path, Bytes file, Error *error) {
    static const struct {
        const char *start;
        const char *advice;
    } FORMATS[] = {
        {"version https://git-lfs", "it is a Git LFS pointer; fetch the file with `git lfs pull`"},
        {"PK\3\4", "it is a zip archive (.pt or .npz?); convert it with the safetensors package"},
        {"\x93NUMPY", "it is a .npy file; pass it with --input, or save it as safetensors"},
        {"GGUF", "it is a GGUF file"},
        {"", "nor is it the JSON index of a sharded checkpoint"},
    };
    size_t i = 0;
    while (!bytes_start_with(file, FORMATS[i].start)) {
        i++;
    }
    return FAIL(error, STATUS_INVALID, "%s is not a safetensors file: %s", path,
                file.size ? FORMATS[i].advice : "it is empty");
}

static Status add_tensors(Checkpoint *checkpoint, const char *path, Bytes file, Error *error) {
    size_t length = header_length(file);
    if (!length) {
        return refuse_other_format(path, file, error);
    }
    if (length > file.size - LENGTH_BYTES) {
        return FAIL(error, STATUS_INVALID, "%s is cut short in its header", path);
    }
    json_error_t fault;
    json_auto_t *header =
        json_loadb((const char *)file.data + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &fault);
    if (!json_is_object(header)) {
        return FAIL(error, STATUS_INVALID, "%s has a malformed header: %s", path,
                    header ? "it is not an object" : fault.text);
    }
    Bytes data = {file.data + LENGTH_BYTES + length, file.size - LENGTH_BYTES - length};
    json_object_del(header, "__metadata__");
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, key, entry) {
        CheckpointTensor tensor = {
            .key = keep_text(checkpoint, key),
            .path = path,
            .origin = checkpoint->origins.count - 1,
        };
        if (parse_tensor(checkpoint, entry, data, &tensor, error) != STATUS_OK) {
            return error_prefix(error, "%s: tensor '%s'", path, key);
        }
        PUSH(&checkpoint->arena, &checkpoint->tensors, tensor);
    }
    return STATUS_OK;
}

Status checkpoint_map(Checkpoint *checkpoint, const char *path, CheckpointFile *mapped,
                      Error *error) {
    *mapped = (CheckpointFile){.path = keep_text(checkpoint, path)};
    Status status = file_map(path, &mapped->file, error);
    PUSH(&checkpoint->arena, &checkpoint->files, *mapped);
    return status;
}

static Status add_shards(Checkpoint *checkpoint, const char *path, json_t *weight_map,
                         Error *error) {
    json_auto_t *added = json_object();
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(weight_map, key, entry) {
        const char *name = json_string_value(entry);
        // An index that came with a download must not make `submit` upload other files.
        if (!name || name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../")) {
            return FAIL(error, STATUS_INVALID, "%s: '%s' must map to a file in the index's folder",
                        path, key);
        }
        if (!json_object_get(added, name)) {
            json_object_set_new(added, name, json_true());
            Path shard;
            CheckpointFile mapped;
            TRY(path_format(&shard, error, "%s/%s", path_parent(path).text, name));
            TRY(checkpoint_map(checkpoint, shard.text, &mapped, error));
            TRY(add_tensors(checkpoint, mapped.path, mapped.file.bytes, error));
        }
    }
    return STATUS_OK;
}

static Bytes skip_blank_start(Bytes text) {
    text = bytes_without_mark(text);
    size_t start = 0;
    while (start < text.size && text.data[start] && strchr(" \t\r\n", text.data[start])) {
        start++;
    }
    return (Bytes){text.data + start, text.size - start};
}

static Status add_index(Checkpoint *checkpoint, const char *path, Bytes text, Error *error) {
    json_error_t fault;
    json_auto_t *index = json_loadb((const char *)text.data, text.size, 0, &fault);
    if (!index) {
        return FAIL(error, STATUS_INVALID, "%s is malformed JSON: %s", path, fault.text);
    }
    json_t *weight_map = json_object_get(index, "weight_map");
    if (!json_is_object(weight_map)) {
        return FAIL(error, STATUS_INVALID, "%s is not a checkpoint's index: it has no weight_map",
                    path);
    }
    return add_shards(checkpoint, path, weight_map, error);
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const CheckpointTensor *)a)->key, ((const CheckpointTensor *)b)->key);
}

static Status sort_tensors(Checkpoint *checkpoint, Error *error) {
    CheckpointTensor *tensors = checkpoint->tensors.items;
    if (tensors) {
        qsort(tensors, (size_t)checkpoint->tensors.count, sizeof *tensors, compare_keys);
    }
    for (int i = 1; tensors && i < checkpoint->tensors.count; i++) {
        if (compare_keys(&tensors[i - 1], &tensors[i]) == 0) {
            return FAIL(error, STATUS_INVALID, "tensor '%s' is in both %s and %s", tensors[i].key,
                        tensors[i - 1].path, tensors[i].path);
        }
    }
    return STATUS_OK;
}

Status checkpoint_add_bytes(Checkpoint *checkpoint, const char *path, Bytes file, Error *error) {
    path = keep_text(checkpoint, path);
    PUSH(&checkpoint->arena, &checkpoint->origins, path);
    TRY(add_tensors(checkpoint, path, file, error));
    return sort_tensors(checkpoint, error);
}

Status checkpoint_add(Checkpoint *checkpoint, const char *path, Error *error) {
    CheckpointFile mapped;
    TRY(checkpoint_map(checkpoint, path, &mapped, error));
    Bytes text = skip_blank_start(mapped.file.bytes);
    if (header_length(mapped.file.bytes) || !bytes_start_with(text, "{")) {
        return checkpoint_add_bytes(checkpoint, path, mapped.file.bytes, error);
    }
    PUSH(&checkpoint->arena, &checkpoint->origins, mapped.path);
    TRY(add_index(checkpoint, path, text, error));
    return sort_tensors(checkpoint, error);
}

const CheckpointTensor *checkpoint_find(const Checkpoint *checkpoint, const char *key) {
    CheckpointTensor wanted = {.key = key};
    if (!checkpoint->tensors.items) {
        return NULL;
    }
    return bsearch(&wanted, checkpoint->tensors.items, (size_t)checkpoint->tensors.count,
                   sizeof wanted, compare_keys);
}

Status checkpoint_join(Checkpoint *checkpoint, const Bytes *parts, int count, Bytes *joined,
                       Error *error) {
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/var/tmp";
    Path path;
    TRY(path_format(&path, error, "%s/" FILE_TEMPORARY_PREFIX "XXXXXX", folder));
    int descriptor = mkostemp(path.text, O_CLOEXEC);
    if (descriptor < 0) {
        return error_from_errno(error, "cannot make a file in %s", folder);
    }
    close(descriptor);
    CheckpointFile mapped = {0};
    Status status = file_write(path.text, parts, count, error);
    status = status == STATUS_OK ? file_map(path.text, &mapped.file, error) : status;
    unlink(path.text);
    for (int i = 0; i < count; i++) {
        checkpoint_forget(checkpoint, parts[i]);
    }
    PUSH(&checkpoint->arena, &checkpoint->files, mapped);
    *joined = mapped.file.bytes;
    return status;
}

void checkpoint_forget(const Checkpoint *checkpoint, Bytes part) {
    FOR_EACH (mapped, checkpoint->files) {
        file_forget(&mapped->file, part);
    }
}

Status checkpoint_check_unchanged(const Checkpoint *checkpoint, Error *error) {
    FOR_EACH (mapped, checkpoint->files) {
        TRY(mapped->path ? file_check_unchanged(mapped->path, &mapped->file, error) : STATUS_OK);
    }
    return STATUS_OK;
}

void Checkpoint_release(Checkpoint *checkpoint) {
    FOR_EACH (mapped, checkpoint->files) {
        MappedFile_release(&mapped->file);
    }
    Arena_release(&checkpoint->arena);
    *checkpoint = (Checkpoint){0};
}
