#include "tester/tensor_parts.h"

#include <inttypes.h>

#include "artifacts/chunk.h"
#include "base/integer.h"

enum { ALIGNMENT_BYTES = 64 };

static int64_t padded_bytes(const HostTensor *tensor) {
    return tensor ? ceil_divide(tensor_type_bytes(&tensor->type), ALIGNMENT_BYTES) * ALIGNMENT_BYTES
                  : 0;
}

static int64_t total_bytes(TensorList tensors) {
    int64_t total = 0;
    FOR_EACH (tensor, tensors) {
        total += padded_bytes(*tensor);
    }
    return total;
}

json_t *tensor_parts_types(TensorList tensors) {
    json_t *types = json_array();
    FOR_EACH (tensor, tensors) {
        json_array_append_new(types, *tensor ? json_string(tensor_type_text(&(*tensor)->type).text)
                                             : json_null());
    }
    return types;
}

int64_t tensor_parts_count(TensorList tensors) {
    return ceil_divide(total_bytes(tensors), CHUNK_BYTES);
}

static void fill_part(TensorList tensors, int64_t start, uint8_t *part, int64_t bytes) {
    memset(part, 0, (size_t)bytes);
    int64_t offset = 0;
    FOR_EACH (tensor, tensors) {
        Bytes elements = *tensor ? host_tensor_bytes(*tensor) : (Bytes){0};
        int64_t from = larger(offset, start);
        int64_t to = smaller(offset + (int64_t)elements.size, start + bytes);
        if (elements.data && from < to) {
            memcpy(part + (from - start), elements.data + (from - offset), (size_t)(to - from));
        }
        offset += padded_bytes(*tensor);
    }
}

Status tensor_parts_send(TensorList tensors, PartSender *send, void *context, Error *error) {
    int64_t total = total_bytes(tensors);
    SCOPED(Buffer) bytes = {0};
    for (int64_t start = 0; start < total; start += CHUNK_BYTES) {
        int64_t size = smaller(total - start, CHUNK_BYTES);
        buffer_clear(&bytes);
        uint8_t *room = buffer_extend(&bytes, (size_t)size);
        TRY(buffer_status(&bytes, error));
        fill_part(tensors, start, room, size);
        SCOPED(Message) part = {0};
        message_attach(&part, buffer_bytes(&bytes));
        TRY(send(context, start / CHUNK_BYTES, &part, error));
    }
    return STATUS_OK;
}

static Status read_types(const json_t *types, HostTensor *room, FetchedTensors *fetched,
                         Error *error) {
    static const int64_t LIMIT_BYTES = INT64_C(1) << 44; // so that no sum overflows
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *text = json_string_value(json_array_get(types, i));
        if (text && (!tensor_type_parse(bytes_of_text(text), &room[i].type) ||
                     tensor_type_bytes(&room[i].type) < 0 ||
                     tensor_type_bytes(&room[i].type) > LIMIT_BYTES)) {
            return FAIL(error, STATUS_INVALID, "\"%.80s\" is not the type of a tensor", text);
        }
        PUSH(&fetched->arena, &fetched->tensors, text ? &room[i] : NULL);
    }
    return STATUS_OK;
}

Status tensor_parts_fetch(const json_t *types, PartFetcher *fetch, void *context, const char *path,
                          FetchedTensors *fetched, Error *error) {
    HostTensor *room = NEW_ARRAY(&fetched->arena, HostTensor, (int)json_array_size(types));
    TRY(read_types(types, room, fetched, error));
    int64_t total = total_bytes(fetched->tensors);
    TRY(file_write(path, NULL, 0, error));
    for (int64_t start = 0; start < total; start += CHUNK_BYTES) {
        SCOPED(Message) part = {0};
        TRY(fetch(context, start / CHUNK_BYTES, &part, error));
        if (part.attachments.count != 1 ||
            (int64_t)part.attachments.items[0].size != smaller(total - start, CHUNK_BYTES)) {
            return FAIL(error, STATUS_DAMAGED, "a part of the test's tensors has the wrong size");
        }
        TRY(file_write_part(path, start, part.attachments.items[0], error));
    }
    TRY(file_map(path, &fetched->file, error));
    int64_t offset = 0;
    for (int i = 0; i < fetched->tensors.count; i++) {
        room[i].data = fetched->file.bytes.data + offset;
        offset += padded_bytes(fetched->tensors.items[i]);
    }
    return STATUS_OK;
}

void FetchedTensors_release(FetchedTensors *fetched) {
    MappedFile_release(&fetched->file);
    Arena_release(&fetched->arena);
    *fetched = (FetchedTensors){0};
}
