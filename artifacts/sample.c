#include "artifacts/sample.h"

#include "artifacts/message.h"

Status sample_encode(const char *function, const HostTensor *inputs, int count, Buffer *bytes,
                     Error *error) {
    json_t *types = json_array();
    SCOPED(Message)
    message = {json_pack("{s:o, s:O}", "function", json_of_text(function), "inputs", types)};
    size_t total_bytes = 0;
    for (int i = 0; i < count; i++) {
        json_array_append_new(types, json_string(tensor_type_text(&inputs[i].type).text));
        message_attach(&message, host_tensor_bytes(&inputs[i]));
        total_bytes += host_tensor_bytes(&inputs[i]).size;
    }
    json_decref(types);
    if (total_bytes > SAMPLE_LIMIT_BYTES) {
        return FAIL(error, STATUS_TOO_LARGE,
                    "the --sample inputs may take at most %d MiB, and these take %zu MiB",
                    SAMPLE_LIMIT_BYTES >> 20, total_bytes >> 20);
    }
    return message_encode(&message, bytes, error);
}

Status sample_decode(Bytes bytes, Sample *sample, Error *error) {
    SCOPED(Message) message = {0};
    TRY(message_decode(bytes, &message, error));
    const char *function = NULL;
    json_t *types = NULL;
    TRY(json_read(message.json, "the sample", error, "{s:s, s:o}", "function", &function, "inputs",
                  &types));
    sample->function = arena_format(&sample->arena, "%s", function);
    for (int i = 0; i < (int)json_array_size(types); i++) {
        const char *text = json_string_value(json_array_get(types, (size_t)i));
        TensorType type;
        if (!text || !tensor_type_parse(bytes_of_text(text), &type) ||
            i >= message.attachments.count ||
            tensor_type_bytes(&type) != (int64_t)message.attachments.items[i].size) {
            return FAIL(error, STATUS_INVALID, "input %d of the sample is malformed", i);
        }
        PUSH(&sample->arena, &sample->inputs, (NamedTensor){.tensor.type = type});
        TRY(value_copy_elements(&sample->inputs.items[i], message.attachments.items[i], error));
    }
    return STATUS_OK;
}

void Sample_release(Sample *sample) {
    FOR_EACH (input, sample->inputs) {
        NamedTensor_release(input);
    }
    Arena_release(&sample->arena);
}
