#include "compiler/import/language/decoder.h"

#include <float.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char SOURCE_START[] = "{\"decoder\":";

typedef enum { SETTING_FLAG, SETTING_INTEGER, SETTING_REAL } SettingKind;

typedef struct {
    const char *name;
    size_t offset;
    SettingKind kind;
    double least, most;
} Setting;

#define SETTING(name, ...) {#name, offsetof(Decoder, name), __VA_ARGS__}

static const Setting SETTINGS[] = {
    SETTING(from_gguf, SETTING_FLAG),
    SETTING(width, SETTING_INTEGER, 1, MAX_DECODER_SIZE),
    SETTING(heads, SETTING_INTEGER, 1, MAX_HEADS),
    SETTING(kv_heads, SETTING_INTEGER, 1, MAX_HEADS),
    SETTING(head_size, SETTING_INTEGER, 2, MAX_HEADS),
    SETTING(epsilon, SETTING_REAL, 0, FLT_MAX),
    SETTING(attention_scale, SETTING_REAL, 0, FLT_MAX),
    SETTING(attention_cap, SETTING_REAL, 0, FLT_MAX),
    SETTING(logit_cap, SETTING_REAL, 0, FLT_MAX),
    SETTING(rotary_scale, SETTING_REAL, 0, FLT_MAX),
    SETTING(local_rotary_scale, SETTING_REAL, 0, FLT_MAX),
    SETTING(gelu, SETTING_FLAG),
    SETTING(chosen_experts, SETTING_INTEGER, 0, MAX_EXPERTS),
    SETTING(normalizes_experts, SETTING_FLAG),
    SETTING(half_cache, SETTING_FLAG),
    SETTING(rounds_activations, SETTING_FLAG),
};

const char *rotary_weight_name(RotaryKind kind) {
    static const char *const NAMES[ROTARY_COUNT] = {"#rotary", "#rotary.local", "#rotary.long"};
    return NAMES[kind];
}

TensorType decoder_stored_type(const DecoderWeight *weight) {
    const BlockFormat *format = weight->format;
    if (!format) {
        return weight->type;
    }
    int last = weight->type.rank - 1;
    TensorType type = {ELEMENT_U8, 2, {1, weight->type.dims[last] / format->block * format->bytes}};
    for (int i = 0; i < last; i++) {
        type.dims[0] *= weight->type.dims[i];
    }
    return type;
}

bool decoder_is_source(Bytes file) {
    return bytes_start_with(file, SOURCE_START);
}

static json_t *json_of_setting(const Setting *setting, const void *place) {
    switch (setting->kind) {
    case SETTING_FLAG:
        return json_boolean(*(const bool *)place);
    case SETTING_INTEGER:
        return json_integer(*(const int64_t *)place);
    case SETTING_REAL:
        return json_real((float)*(const double *)place);
    }
    return NULL;
}

static int compare_weights(const void *a, const void *b) {
    return strcmp(((const DecoderWeight *)a)->name, ((const DecoderWeight *)b)->name);
}

static json_t *json_of_weight(const DecoderWeight *weight) {
    json_t *entry = json_pack("[s]", weight->format ? weight->format->name
                                                    : element_info(weight->type.element)->name);
    for (int i = 0; i < weight->type.rank; i++) {
        json_array_append_new(entry, json_integer(weight->type.dims[i]));
    }
    return entry;
}

Status decoder_write(Arena *arena, Decoder *decoder, Bytes *source, Error *error) {
    json_auto_t *json = json_pack("{s:s}", "decoder", decoder->family->names[ORIGIN_TRANSFORMERS]);
    for (const Setting *setting = SETTINGS; setting < SETTINGS + COUNT_OF(SETTINGS); setting++) {
        json_object_set_new(json, setting->name,
                            json_of_setting(setting, (const char *)decoder + setting->offset));
    }
    json_t *windows = json_array();
    FOR_EACH (window, decoder->windows) {
        json_array_append_new(windows, json_integer(*window));
    }
    json_object_set_new(json, "windows", windows);
    json_t *weights = json_object();
    json_object_set_new(json, "weights", weights);
    qsort(decoder->weights.items, (size_t)decoder->weights.count, sizeof(DecoderWeight),
          compare_weights);
    FOR_EACH (weight, decoder->weights) {
        if (json_object_get(weights, weight->name)) {
            return FAIL(error, STATUS_INVALID, "two tensors are called %s", weight->name);
        }
        json_object_set_new(weights, weight->name, json_of_weight(weight));
    }
    char *text = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(FLT_DECIMAL_DIG));
    if (!text) {
        return FAIL(error, STATUS_EXHAUSTED, "there is no memory to describe the model");
    }
    *source = (Bytes){arena_copy(arena, text, strlen(text)), strlen(text)};
    free(text);
    return STATUS_OK;
}

static Status read_setting(const Setting *setting, const json_t *value, void *place, Error *error) {
    double number = json_is_number(value) ? json_number_value(value) : -1;
    if (setting->kind == SETTING_FLAG) {
        *(bool *)place = json_is_true(value);
    } else if (number < setting->least || number > setting->most) {
        return FAIL(error, STATUS_INVALID, "the model's %s is %.9g, but must be from %.9g to %.9g",
                    setting->name, number, setting->least, setting->most);
    } else if (setting->kind == SETTING_INTEGER) {
        *(int64_t *)place = (int64_t)number;
    } else {
        *(double *)place = number;
    }
    return STATUS_OK;
}

static Status read_weight(const json_t *entry, DecoderWeight *weight, Error *error) {
    const char *stored = json_string_value(json_array_get(entry, 0));
    TensorType *type = &weight->type;
    type->element = ELEMENT_F32;
    weight->format = stored ? block_format_named(stored) : NULL;
    if (weight->format ? !weight->format->block
                       : !stored || !element_parse(bytes_of_text(stored), &type->element) ||
                             !element_is_float(type->element) || type->element == ELEMENT_F64) {
        return FAIL(error, STATUS_UNSUPPORTED, "unsupported dtype %s", stored ? stored : "");
    }
    if (json_array_size(entry) < 2 || json_array_size(entry) > 1 + MAX_WEIGHT_RANK) {
        return FAIL(error, STATUS_INVALID, "it must have from 1 to %d axes", MAX_WEIGHT_RANK);
    }
    type->rank = (int)json_array_size(entry) - 1;
    int64_t size = 0;
    for (int i = 0; i < type->rank; i++) {
        type->dims[i] = size = json_integer_value(json_array_get(entry, (size_t)i + 1));
        if (size < 1 || size > MAX_DECODER_SIZE) {
            return FAIL(error, STATUS_INVALID, "each axis must have a size from 1 to %d",
                        MAX_DECODER_SIZE);
        }
    }
    int64_t bytes = tensor_type_bytes(type);
    if (bytes < 0 || bytes > INDEX_LIMIT) {
        return FAIL(error, STATUS_TOO_LARGE, "it is past the limit of 2^48 bytes");
    }
    if (weight->format && size % weight->format->block != 0) {
        return FAIL(error, STATUS_INVALID,
                    "its row length, %lld, is not a multiple of the block size of %s",
                    (long long)size, stored);
    }
    return STATUS_OK;
}

static Status read_windows(Arena *arena, const json_t *windows, Decoder *decoder, Error *error) {
    if (json_array_size(windows) < 1 || json_array_size(windows) > MAX_DECODER_LAYERS) {
        return FAIL(error, STATUS_INVALID, "the model must have from 1 to %d layers",
                    MAX_DECODER_LAYERS);
    }
    for (size_t i = 0; i < json_array_size(windows); i++) {
        int64_t window = json_integer_value(json_array_get(windows, i));
        if (window < 0 || window > INT32_MAX) {
            return FAIL(error, STATUS_INVALID, "the sliding window size %lld is out of range",
                        (long long)window);
        }
        PUSH(arena, &decoder->windows, window);
    }
    return STATUS_OK;
}

Status decoder_read(Arena *arena, Bytes source, Decoder *decoder, Error *error) {
    json_error_t fault;
    json_auto_t *json = json_loadb((const char *)source.data, source.size, 0, &fault);
    const char *family = NULL;
    if (!json || json_unpack_ex(json, &fault, 0, "{s:s}", "decoder", &family) != 0) {
        return FAIL(error, STATUS_INVALID, "%s", fault.text);
    }
    *decoder = (Decoder){0};
    TRY(family_find(ORIGIN_TRANSFORMERS, family, &decoder->family, error));
    for (const Setting *setting = SETTINGS; setting < SETTINGS + COUNT_OF(SETTINGS); setting++) {
        TRY(read_setting(setting, json_object_get(json, setting->name),
                         (char *)decoder + setting->offset, error));
    }
    TRY(read_windows(arena, json_object_get(json, "windows"), decoder, error));
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(json_object_get(json, "weights"), name, entry) {
        DecoderWeight weight = {arena_format(arena, "%s", name)};
        if (read_weight(entry, &weight, error) != STATUS_OK) {
            return error_prefix(error, "tensor %s", name);
        }
        PUSH(arena, &decoder->weights, weight);
    }
    return STATUS_OK;
}
