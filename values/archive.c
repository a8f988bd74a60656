#include "values/archive.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <zip.h>

#include "base/checkpoint.h"
#include "base/npy.h"

static bool ends_with(const char *text, const char *ending) {
    const char *dot = strrchr(text, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

bool value_is_archive(const char *text) {
    return text[0] == '@' && (ends_with(text, ".npz") || ends_with(text, ".safetensors"));
}

static Status add_copy(const char *name, const TensorType *type, Bytes elements, Arena *arena,
                       NamedTensors *values, Error *error) {
    PUSH(arena, values, (NamedTensor){bytes_of_text(name), {*type}});
    return value_copy_elements(&values->items[values->count - 1], elements, error);
}

static Status read_safetensors(const char *path, Arena *arena, NamedTensors *values, Error *error) {
    SCOPED(Checkpoint) checkpoint = {0};
    TRY(checkpoint_add(&checkpoint, path, error));
    FOR_EACH (tensor, checkpoint.tensors) {
        if (tensor->foreign_type) {
            return FAIL(error, STATUS_UNSUPPORTED, "%s: unsupported dtype %s of tensor '%s'", path,
                        tensor->foreign_type, tensor->key);
        }
        TRY(add_copy(arena_format(arena, "%s", tensor->key), &tensor->type, tensor->bytes, arena,
                     values, error));
    }
    return checkpoint_check_unchanged(&checkpoint, error);
}

typedef zip_t *OpenZip;

static void OpenZip_release(OpenZip *archive) {
    if (*archive) {
        zip_discard(*archive);
    }
}

// It reads on to the entry's end, where libzip compares the checksum.
static Status unpack(zip_t *archive, zip_uint64_t number, Buffer *contents, Error *error) {
    zip_file_t *file = zip_fopen_index(archive, number, 0);
    if (!file) {
        return FAIL(error, STATUS_INVALID, "%s", zip_strerror(archive));
    }
    uint8_t block[1 << 16];
    zip_int64_t size = 0;
    while (!contents->failed && (size = zip_fread(file, block, sizeof block)) > 0) {
        buffer_append(contents, block, (size_t)size);
    }
    Status status = size < 0 ? FAIL(error, STATUS_INVALID, "%s", zip_file_strerror(file))
                             : buffer_status(contents, error);
    zip_fclose(file);
    return status;
}

static Status read_entry(zip_t *archive, zip_uint64_t number, const char *entry, Arena *arena,
                         NamedTensors *values, Error *error) {
    SCOPED(Buffer) contents = {0};
    SCOPED(Buffer) storage = {0};
    HostTensor tensor;
    TRY(unpack(archive, number, &contents, error));
    TRY(npy_parse(buffer_bytes(&contents), &tensor, &storage, error));
    size_t length = strlen(entry) - (ends_with(entry, ".npy") ? strlen(".npy") : 0);
    return add_copy(arena_copy(arena, entry, length), &tensor.type, host_tensor_bytes(&tensor),
                    arena, values, error);
}

static Status read_npz(const char *path, Arena *arena, NamedTensors *values, Error *error) {
    if (access(path, R_OK) != 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    SCOPED(OpenZip) archive = zip_open(path, ZIP_RDONLY, NULL);
    if (!archive) {
        return FAIL(error, STATUS_INVALID, "%s is not an .npz file, or is cut short", path);
    }
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        const char *entry = zip_get_name(archive, (zip_uint64_t)i, 0);
        if (!entry) {
            return FAIL(error, STATUS_INVALID, "%s: %s", path, zip_strerror(archive));
        }
        if (read_entry(archive, (zip_uint64_t)i, entry, arena, values, error) != STATUS_OK) {
            return error_prefix(error, "%s: %s", path, entry);
        }
    }
    return STATUS_OK;
}

Status value_archive_read(const char *path, Arena *arena, NamedTensors *values, Error *error) {
    int before = values->count;
    TRY(ends_with(path, ".npz") ? read_npz(path, arena, values, error)
                                : read_safetensors(path, arena, values, error));
    return values->count > before ? STATUS_OK
                                  : FAIL(error, STATUS_INVALID, "%s holds no tensors", path);
}
