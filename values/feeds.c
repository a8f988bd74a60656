#include "values/feeds.h"

#include <string.h>

#include "artifacts/feed.h"
#include "base/integer.h"
#include "base/npy.h"

// An outfeed starts with room for this much, and a call that needs more is made again.
enum { FIRST_ROOM_BYTES = 1 << 16 };

static bool is_called(const NamedType *port, const char *name) {
    return strcmp(port->name, name) == 0 && port->type.rank > 0;
}

static TensorType item_type(const TensorType *queue) {
    TensorType item = {queue->element, queue->rank - 1};
    memcpy(item.dims, queue->dims + 1, (size_t)item.rank * sizeof *item.dims);
    return item;
}

static const char *path_of(const char *text) {
    return text + (text[0] == '@');
}

// The infeed's queue that takes these items, or this one item, and has been given the fewest files.
static int choose_queue(const Feeds *feeds, const TensorType *type, bool stacked,
                        const int *file_counts) {
    int chosen = -1;
    TensorType given = stacked && type->rank ? item_type(type) : *type;
    for (int i = feeds->own_inputs; i < feeds->input_types->count; i++) {
        const NamedType *port = &feeds->input_types->items[i];
        TensorType item = item_type(&port->type);
        if (is_called(port, FEED_IN) && tensor_type_equal(&item, &given) &&
            (chosen < 0 || file_counts[i] < file_counts[chosen])) {
            chosen = i;
        }
    }
    return chosen;
}

static Status add_infeed(Feeds *feeds, const char *text, int *file_counts, Error *error) {
    bool is_file = text[0] != '@' && !strchr(text, '=') && strstr(text, ".npy");
    SCOPED(NamedTensor) value = {0};
    if (value_parse(is_file ? arena_format(feeds->arena, "@%s", text) : text, &value, error) !=
        STATUS_OK) {
        return error_prefix(error, "--infeed");
    }
    const TensorType *type = &value.tensor.type;
    int single = choose_queue(feeds, type, false, file_counts);
    int queue = single >= 0 ? single : choose_queue(feeds, type, true, file_counts);
    if (queue < 0) {
        return FAIL(
            error, STATUS_INVALID,
            "--infeed=%s is %s, but the function's infeed takes no items of that shape and dtype",
            text, tensor_type_text(type).text);
    }
    Bytes bytes = host_tensor_bytes(&value.tensor);
    buffer_append(&feeds->storage[queue], bytes.data, bytes.size);
    feeds->inputs[queue].type.dims[0] += single >= 0 ? 1 : type->dims[0];
    feeds->inputs[queue].data = feeds->storage[queue].data;
    file_counts[queue]++;
    return buffer_status(&feeds->storage[queue], error);
}

static Status set_room(Feeds *feeds, int queue, int64_t count, Error *error) {
    HostTensor *room = &feeds->inputs[queue];
    room->type.dims[0] = count;
    int64_t bytes = tensor_type_bytes(&room->type);
    if (bytes < 0) {
        return FAIL(error, STATUS_TOO_LARGE, "the outfeed is too large for memory");
    }
    buffer_clear(&feeds->storage[queue]);
    uint8_t *data = buffer_extend(&feeds->storage[queue], (size_t)bytes);
    TRY(buffer_status(&feeds->storage[queue], error));
    room->data = memset(data, 0, (size_t)bytes);
    return STATUS_OK;
}

Status feeds_open(Feeds *feeds, Arena *arena, TextList infeed, TextList outfeed_files,
                  const NamedTypes *inputs, const NamedTypes *results, Error *error) {
    *feeds = (Feeds){arena,
                     outfeed_files,
                     inputs,
                     results,
                     inputs->count,
                     results->count,
                     NEW_ARRAY(arena, HostTensor, inputs->count),
                     NEW_ARRAY(arena, Buffer, inputs->count)};
    for (int i = inputs->count - 1; i >= 0; i--) {
        const NamedType *port = &inputs->items[i];
        bool outward = is_called(port, FEED_OUT) && feeds->own_results >= 2 &&
                       is_called(&results->items[feeds->own_results - 2], FEED_OUT) &&
                       strcmp(results->items[feeds->own_results - 1].name, FEED_OUT_COUNT) == 0;
        if (!outward && !is_called(port, FEED_IN)) {
            break;
        }
        feeds->own_inputs--;
        feeds->own_results -= outward ? 2 : 0;
        feeds->inputs[i].type = port->type;
        TensorType item = item_type(&port->type);
        TRY(set_room(feeds, i,
                     outward ? 1 + (FIRST_ROOM_BYTES / larger(tensor_type_bytes(&item), 1)) : 0,
                     error));
    }
    int *file_counts = NEW_ARRAY(arena, int, inputs->count);
    FOR_EACH (text, infeed) {
        TRY(add_infeed(feeds, *text, file_counts, error));
    }
    if (outfeed_files.count > 0 && feeds->own_results == results->count) {
        return FAIL(error, STATUS_INVALID, "--outfeed is given, but the function has no outfeed");
    }
    return STATUS_OK;
}

static int64_t count_of(const HostTensor *queue) {
    return *(const int32_t *)queue[1].data;
}

Status feeds_make_room(Feeds *feeds, const HostTensor *results, bool *again, Error *error) {
    const HostTensor *queue = results + feeds->own_results;
    *again = false;
    for (int i = feeds->own_inputs; i < feeds->input_types->count; i++) {
        if (!is_called(&feeds->input_types->items[i], FEED_OUT)) {
            continue;
        }
        if (count_of(queue) > queue->type.dims[0]) {
            *again = true;
            TRY(set_room(feeds, i, count_of(queue), error));
        }
        queue += 2;
    }
    return STATUS_OK;
}

static Status deliver_items(const Feeds *feeds, const HostTensor *queue, int *next_file,
                            TextList *printed, Error *error) {
    const TextList *files = &feeds->outfeed_files;
    HostTensor item = {item_type(&queue->type)};
    for (int64_t i = 0; i < count_of(queue); i++) {
        int64_t offset = i * tensor_type_bytes(&item.type);
        item.data = offset ? (const uint8_t *)queue->data + offset : queue->data;
        if (files->count) {
            TRY(npy_write(path_of(files->items[(*next_file)++]), &item, error));
            continue;
        }
        SCOPED(Buffer) text = {0};
        value_print(&item, &text);
        TRY(buffer_status(&text, error));
        PUSH(feeds->arena, printed, arena_copy(feeds->arena, text.data, text.size));
    }
    return STATUS_OK;
}

Status feeds_deliver(const Feeds *feeds, const HostTensor *results, TextList *printed,
                     Error *error) {
    const TextList *files = &feeds->outfeed_files;
    int end = feeds->result_types->count;
    int queue_count = (end - feeds->own_results) / 2;
    int64_t item_count = 0;
    for (int i = feeds->own_results; i < end; i += 2) {
        item_count += count_of(&results[i]);
    }
    bool stacked = files->count && files->count != item_count;
    if (stacked && files->count != queue_count) {
        return FAIL(error, STATUS_INVALID,
                    "--outfeed is given %d times: give it once for each of the %lld items that the "
                    "function wrote, or once for each of its %d queues",
                    files->count, (long long)item_count, queue_count);
    }
    for (int i = feeds->own_results, next_file = 0; i < end; i += 2) {
        HostTensor all = results[i];
        all.type.dims[0] = count_of(&results[i]);
        TRY(stacked ? npy_write(path_of(files->items[next_file++]), &all, error)
                    : deliver_items(feeds, &results[i], &next_file, printed, error));
    }
    return STATUS_OK;
}

void Feeds_release(Feeds *feeds) {
    for (int i = 0; feeds->storage && i < feeds->input_types->count; i++) {
        Buffer_release(&feeds->storage[i]);
    }
}
