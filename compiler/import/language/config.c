#include "compiler/import/language/config.h"

#include <math.h>
#include <string.h>

#include "compiler/import/language/frequencies.h"

// A family has one of these only if its defaults do.
static const char *const OPTIONAL_SETTINGS[] = {
    "attn_logit_softcapping", "final_logit_softcapping", "hidden_activation",
    "query_pre_attn_scalar",  "sliding_window",          "sliding_window_pattern",
    "use_sliding_window",     "num_experts_per_tok",     "norm_topk_prob",
};

#define USE_FLOATS "use the float checkpoint with --quantize, or a GGUF file"

// These would change results in ways that the graph does not follow.
static const struct {
    const char *name, *advice;
} REFUSED_SETTINGS[] = {
    {"quantization_config", USE_FLOATS},
    {"quantization", USE_FLOATS},
    {"use_bidirectional_attention", "export an encoder to ONNX"},
};

static void complain(const Config *config, const char *key, const char *fault) {
    if (config->error->status == STATUS_OK) {
        error_set(config->error, STATUS_INVALID, "the setting %s %s", key, fault);
    }
}

json_t *config_value(const Config *config, const char *key) {
    json_t *value = json_object_get(config->json, key);
    return json_is_null(value) ? NULL : value;
}

double config_number(const Config *config, const char *key, double fallback) {
    const json_t *value = config_value(config, key);
    if (value ? json_is_number(value) && json_number_value(value) >= 0 : fallback >= 0) {
        return value ? json_number_value(value) : fallback;
    }
    complain(config, key, value ? "must be a number, and not negative" : "is missing");
    return 1;
}

int64_t config_integer(const Config *config, const char *key, int64_t fallback) {
    double number = config_number(config, key, (double)fallback);
    if (number > INT32_MAX || number != floor(number)) {
        complain(config, key, "must be an integer below 2^31");
        return 1;
    }
    return (int64_t)number;
}

const char *config_text(const Config *config, const char *key, const char *fallback) {
    const json_t *value = config_value(config, key);
    if (value && !json_is_string(value)) {
        complain(config, key, "must be a string");
    }
    return json_is_string(value) ? json_string_value(value) : fallback;
}

json_t *config_complete(const Family *family, json_t *given) {
    json_t *settings = json_loads(family->defaults, 0, NULL);
    json_auto_t *own = json_copy(given);
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_SETTINGS); i++) {
        if (!json_object_get(settings, OPTIONAL_SETTINGS[i])) {
            json_object_del(own, OPTIONAL_SETTINGS[i]);
        }
    }
    json_object_update(settings, own);
    return settings;
}

static Status refuse_settings(const Config *config) {
    for (size_t i = 0; i < COUNT_OF(REFUSED_SETTINGS); i++) {
        const json_t *value = config_value(config, REFUSED_SETTINGS[i].name);
        if (value && !json_is_false(value)) {
            return FAIL(config->error, STATUS_UNSUPPORTED, "unsupported setting %s: %s",
                        REFUSED_SETTINGS[i].name, REFUSED_SETTINGS[i].advice);
        }
    }
    return json_is_false(config_value(config, "is_causal"))
               ? FAIL(config->error, STATUS_UNSUPPORTED,
                      "unsupported model: its attention is not causal. Export an encoder to ONNX")
               : STATUS_OK;
}

static Status read_activation(const Config *config, Decoder *decoder) {
    const char *name = json_object_get(config->json, "hidden_activation")
                           ? config_text(config, "hidden_activation", "gelu_pytorch_tanh")
                           : config_text(config, "hidden_act", "silu");
    decoder->gelu = strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_new") == 0;
    return decoder->gelu || strcmp(name, "silu") == 0 || strcmp(name, "swish") == 0
               ? STATUS_OK
               : FAIL(config->error, STATUS_UNSUPPORTED, "unsupported activation \"%.80s\"", name);
}

static bool slides_by_rule(const Config *config, WindowRule rule, int64_t layer) {
    switch (rule) {
    case WINDOW_NOWHERE:
        return false;
    case WINDOW_EVERYWHERE:
        return true;
    case WINDOW_IN_LAST_LAYERS:
        return layer >= config_integer(config, "max_window_layers", -1);
    case WINDOW_ALTERNATING: {
        int64_t period = config_integer(config, "sliding_window_pattern", -1);
        return period == 0 || (layer + 1) % period != 0;
    }
    }
    return false;
}

static Status read_windows(Arena *arena, const Config *config, Decoder *decoder) {
    int64_t layers = config_integer(config, "num_hidden_layers", -1);
    if (layers > MAX_DECODER_LAYERS) {
        return FAIL(config->error, STATUS_TOO_LARGE, "it has %lld layers, and the limit is %d",
                    (long long)layers, MAX_DECODER_LAYERS);
    }
    int64_t window = json_is_false(config_value(config, "use_sliding_window"))
                         ? 0
                         : config_integer(config, "sliding_window", 0);
    const json_t *types = config_value(config, "layer_types");
    for (int64_t i = 0; i < layers; i++) {
        const char *type = json_string_value(json_array_get(types, (size_t)i));
        bool slides = types ? type && strcmp(type, "sliding_attention") == 0
                            : slides_by_rule(config, decoder->family->window, i);
        if (types && !slides && !(type && strcmp(type, "full_attention") == 0)) {
            return FAIL(config->error, STATUS_UNSUPPORTED,
                        "unsupported layer_types: layer %lld is \"%.80s\"", (long long)i,
                        type ? type : "");
        }
        PUSH(arena, &decoder->windows, slides ? window : 0);
    }
    return STATUS_OK;
}

Status config_read(Arena *arena, json_t *settings, Decoder *decoder, Error *error) {
    error->status = STATUS_OK;
    const Config *config = &(Config){settings, error};
    TRY(refuse_settings(config));
    TRY(read_activation(config, decoder));
    decoder->width = config_integer(config, "hidden_size", -1);
    decoder->heads = config_integer(config, "num_attention_heads", -1);
    decoder->kv_heads = config_integer(config, "num_key_value_heads", decoder->heads);
    decoder->head_size =
        config_integer(config, "head_dim", decoder->heads ? decoder->width / decoder->heads : 0);
    decoder->epsilon = config_number(config, "rms_norm_eps", 1e-6);
    decoder->attention_scale =
        1 / sqrt(config_number(config, "query_pre_attn_scalar", (double)decoder->head_size));
    decoder->attention_cap = config_number(config, "attn_logit_softcapping", 0);
    decoder->logit_cap = config_number(config, "final_logit_softcapping", 0);
    decoder->chosen_experts = config_integer(config, "num_experts_per_tok", 0);
    decoder->normalizes_experts = json_is_true(config_value(config, "norm_topk_prob"));
    TRY(read_windows(arena, config, decoder));
    TRY(error->status);
    return frequencies_add(arena, config, decoder);
}
