#include "hosting/protocol/response.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/integer.h"
#include "hosting/protocol/numbers.h"

enum { BRIEF_NUMBERS = 512, BYTES_COPIED_FOR_A_NUMBER = 512 };

typedef struct {
    double score;
    int64_t index;
} Class;

static double score_of(const HostTensor *tensor, int64_t index) {
    ElementType type = tensor->type.element;
    uint64_t bits = host_tensor_part(tensor, index);
    int unused_bits = 64 - element_info(type)->bits;
    if (element_is_float(type)) {
        double score = element_to_double(type, bits);
        return isnan(score) ? -INFINITY : score;
    }
    return element_is_signed(type) ? (double)((int64_t)(bits << unused_bits) >> unused_bits)
                                   : (double)bits;
}

static int compare_classes(const void *first, const void *second) {
    const Class *a = first;
    const Class *b = second;
    if (a->score != b->score) {
        return a->score < b->score ? 1 : -1;
    }
    return (a->index > b->index) - (a->index < b->index);
}

// Appends strings "SCORE:INDEX", as a JSON list or each after its length, and cuts `type` down to
// their shape.
static void classify(Arena *arena, const HostTensor *scores, const WantedOutput *wanted,
                     TensorType *type, Buffer *strings) {
    int64_t count = host_tensor_count(scores);
    int64_t width = type->rank ? type->dims[type->rank - 1] : 1;
    int64_t kept = smaller(wanted->classes, width);
    type->rank = type->rank ? type->rank : 1;
    type->dims[type->rank - 1] = kept;
    Class *classes = NEW_ARRAY(arena, Class, smaller(width, count));
    SCOPED(Buffer) text = {0};
    buffer_append(strings, "[", !wanted->is_binary);
    for (int64_t start = 0; start < count; start += width) {
        for (int64_t i = 0; i < width; i++) {
            classes[i] = (Class){score_of(scores, start + i), i};
        }
        qsort(classes, (size_t)width, sizeof *classes, compare_classes);
        for (int64_t i = 0; i < kept; i++) {
            buffer_clear(&text);
            numbers_print_element(scores, start + classes[i].index, &text);
            buffer_format(&text, ":%" PRId64, classes[i].index);
            if (wanted->is_binary) {
                buffer_append(strings, &(uint32_t){(uint32_t)text.size}, sizeof(uint32_t));
                buffer_append(strings, text.data, text.size);
            } else {
                buffer_format(strings, "%s\"%s\"", start + i ? "," : "", buffer_text(&text));
            }
        }
    }
    buffer_append(strings, "]", !wanted->is_binary);
    strings->failed |= text.failed;
}

// `binary` is what is to follow the JSON.
static Status append_output(Arena *arena, const char *name, const HostTensor *result,
                            const WantedOutput *wanted, Buffer *body, Bytes *binary, Error *error) {
    TensorType type = result->type;
    Bytes elements = host_tensor_bytes(result);
    if (wanted->classes) {
        SCOPED(Buffer) strings = {0};
        classify(arena, result, wanted, &type, &strings);
        TRY(buffer_status(&strings, error));
        elements = buffer_keep(&strings, arena);
    }
    SCOPED(Json) spelled = json_string(name);
    buffer_format(body, "{\"name\":");
    TRY(json_append(spelled, body, error));
    buffer_format(body, ",\"datatype\":\"%s\",\"shape\":[",
                  wanted->classes ? "BYTES" : datatype_name(type.element));
    for (int i = 0; i < type.rank; i++) {
        buffer_format(body, "%s%" PRId64, i ? "," : "", type.dims[i]);
    }
    if (wanted->is_binary) {
        buffer_format(body, "],\"parameters\":{\"binary_data_size\":%zu}}", elements.size);
        *binary = elements;
        return STATUS_OK;
    }
    buffer_format(body, "],\"data\":");
    if (wanted->classes) {
        buffer_append(body, elements.data, elements.size);
    } else {
        numbers_print(result, body);
    }
    buffer_append(body, "}", 1);
    return STATUS_OK;
}

Status inference_response_encode(const Interface *interface, const InferenceRequest *request,
                                 const NamedTensor *results, Buffer *body, size_t *json_bytes,
                                 Error *error) {
    ArenaStart start = {0};
    SCOPED(Arena) arena = arena_in(&start);
    // A model's name has no letter that JSON escapes.
    buffer_format(body, "{\"model_name\":\"%s\",\"model_version\":\"%s\",", interface->name,
                  interface->version);
    if (request->id) {
        buffer_format(body, "\"id\":");
        TRY(json_append(request->id, body, error));
        buffer_append(body, ",", 1);
    }
    buffer_format(body, "\"outputs\":[");
    Bytes *binaries = NEW_ARRAY(&arena, Bytes, request->outputs.count);
    bool has_binary = false;
    for (int i = 0; i < request->outputs.count; i++) {
        const WantedOutput *wanted = &request->outputs.items[i];
        buffer_append(body, ",", i > 0);
        TRY(append_output(&arena, interface->outputs.items[wanted->port].name,
                          &results[wanted->port].tensor, wanted, body, &binaries[i], error));
        has_binary |= wanted->is_binary;
    }
    buffer_append(body, "]}", 2);
    *json_bytes = has_binary ? body->size : 0;
    for (int i = 0; i < request->outputs.count; i++) {
        buffer_append(body, binaries[i].data, binaries[i].size);
    }
    return buffer_status(body, error);
}

bool inference_response_is_brief(const InferenceRequest *request, const NamedTensor *results) {
    int64_t numbers = 0;
    FOR_EACH (wanted, request->outputs) {
        const HostTensor *result = &results[wanted->port].tensor;
        numbers += wanted->is_binary && !wanted->classes
                       ? tensor_type_bytes(&result->type) / BYTES_COPIED_FOR_A_NUMBER
                       : host_tensor_count(result);
    }
    return numbers <= BRIEF_NUMBERS;
}
