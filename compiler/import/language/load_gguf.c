// Takes a language model from GGUF files. Their settings are translated to those of config.json.
#include <stdio.h>
#include <string.h>

#include "compiler/import/language/frequencies.h"
#include "compiler/import/language/gguf.h"
#include "compiler/import/language/gguf_text.h"
#include "compiler/import/language/language.h"

typedef enum {
    KEY_SETTING,
    KEY_ROPE,    // a rotary parameter
    KEY_IGNORED, // it changes no result, or says what the tensors' sizes do
} KeyUse;

// The keys that may follow the architecture's name. Any other might change results.
static const struct {
    const char *key;
    KeyUse use;
    const char *setting;
} KEYS[] = {
    {"context_length", KEY_SETTING, "max_position_embeddings"},
    {"embedding_length", KEY_SETTING, "hidden_size"},
    {"block_count", KEY_SETTING, "num_hidden_layers"},
    {"expert_used_count", KEY_SETTING, "num_experts_per_tok"},
    {"attn_logit_softcapping", KEY_SETTING, "attn_logit_softcapping"},
    {"final_logit_softcapping", KEY_SETTING, "final_logit_softcapping"},
    {"attention.causal", KEY_SETTING, "is_causal"},
    {"attention.head_count", KEY_SETTING, "num_attention_heads"},
    {"attention.head_count_kv", KEY_SETTING, "num_key_value_heads"},
    {"attention.key_length", KEY_SETTING, "head_dim"},
    {"attention.layer_norm_rms_epsilon", KEY_SETTING, "rms_norm_eps"},
    {"attention.sliding_window", KEY_SETTING, "sliding_window"},
    {"attention.sliding_window_pattern", KEY_SETTING, "sliding_window_pattern"},
    {"rope.freq_base", KEY_SETTING, "rope_theta"},
    {"rope.freq_base_swa", KEY_SETTING, "rope_local_base_freq"},
    {"rope.scaling.original_context_length", KEY_SETTING, "original_max_position_embeddings"},
    {"rope.scale_linear", KEY_ROPE, "factor"},
    {"rope.scaling.factor", KEY_ROPE, "factor"},
    {"rope.scaling.type", KEY_ROPE, "rope_type"},
    {"rope.scaling.attn_factor", KEY_ROPE, ROPE_MAGNITUDE},
    {"rope.scaling.yarn_attn_factor", KEY_ROPE, "attention_factor"},
    {"rope.scaling.yarn_beta_fast", KEY_ROPE, "beta_fast"},
    {"rope.scaling.yarn_beta_slow", KEY_ROPE, "beta_slow"},
    {"rope.scaling.yarn_truncate", KEY_ROPE, "truncate"},
    {"rope.dimension_count", KEY_IGNORED}, // derive_settings reads it
    {"attention.layer_norm_epsilon", KEY_IGNORED},
    {"attention.value_length", KEY_IGNORED},
    {"expert_count", KEY_IGNORED},
    {"expert_feed_forward_length", KEY_IGNORED},
    {"expert_shared_feed_forward_length", KEY_IGNORED},
    {"feed_forward_length", KEY_IGNORED},
    {"rope.scaling.finetuned", KEY_IGNORED},
    {"tensor_data_layout", KEY_IGNORED},
    {"vocab_size", KEY_IGNORED},
};

// The tensors that are rotary parameters.
static const struct {
    const char *name, *parameter;
} ROPE_TENSORS[] = {
    {"rope_freqs.weight", ROPE_DIVISORS},
    {"rope_factors_short.weight", "short_factor"},
    {"rope_factors_long.weight", "long_factor"},
};

static Status translate_keys(const Family *family, json_t *metadata, json_t *given, json_t *rope,
                             Error *error) {
    const char *architecture = family->names[ORIGIN_GGUF];
    size_t length = strlen(architecture);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        if (strncmp(key, architecture, length) != 0 || key[length] != '.') {
            continue;
        }
        size_t i = 0;
        while (i < COUNT_OF(KEYS) && strcmp(KEYS[i].key, key + length + 1) != 0) {
            i++;
        }
        if (i == COUNT_OF(KEYS)) {
            return FAIL(error, STATUS_UNSUPPORTED, "unsupported setting %.200s", key);
        }
        if (KEYS[i].use == KEY_SETTING || KEYS[i].use == KEY_ROPE) {
            json_object_set(KEYS[i].use == KEY_ROPE ? rope : given, KEYS[i].setting, value);
        }
    }
    return STATUS_OK;
}

// It may have a flag for each layer.
static void translate_window_pattern(json_t *given) {
    const json_t *flags = json_object_get(given, "sliding_window_pattern");
    if (!json_is_array(flags)) {
        return;
    }
    json_t *types = json_array();
    for (size_t i = 0; i < json_array_size(flags); i++) {
        const json_t *flag = json_array_get(flags, i);
        bool slides = json_is_true(flag) || json_integer_value(flag);
        json_array_append_new(types, json_string(slides ? "sliding_attention" : "full_attention"));
    }
    json_object_set_new(given, "layer_types", types);
}

static void settle_rope_type(json_t *rope) {
    const char *type = json_string_value(json_object_get(rope, "rope_type"));
    bool has_factor = json_number_value(json_object_get(rope, "factor")) != 0;
    if (json_object_get(rope, "long_factor")) {
        json_object_set_new(rope, "rope_type", json_string("longrope"));
        json_object_set_new(rope, "attention_factor", json_integer(1));
    } else if (!type || strcmp(type, "linear") == 0 || strcmp(type, "none") == 0) {
        bool scales = has_factor && !(type && strcmp(type, "none") == 0);
        json_object_set_new(rope, "rope_type", json_string(scales ? "linear" : "default"));
    }
}

// Adds what llama.cpp assumes where its defaults are not those of transformers.
static Status derive_settings(const Family *family, const json_t *metadata, json_t *given,
                              Error *error) {
    error->status = STATUS_OK;
    const Config *config = &(Config){given, error};
    int64_t heads = config_integer(config, "num_attention_heads", -1);
    int64_t width = config_integer(config, "hidden_size", -1);
    int64_t layers = config_integer(config, "num_hidden_layers", -1);
    int64_t share = heads ? width / heads : 0;
    int64_t head_size = config_integer(config, "head_dim", share);
    json_auto_t *assumed = json_pack(
        "{s:I, s:I, s:I, s:i, s:b, s:b, s:i}", "head_dim", (json_int_t)head_size,
        "num_key_value_heads", (json_int_t)heads, "query_pre_attn_scalar",
        (json_int_t)(layers == family->layers_scaled_by_width ? share : head_size), "rope_theta",
        10000, "norm_topk_prob", true, "use_sliding_window", true, "max_window_layers", 0);
    if (family->local_rotary || family->window != WINDOW_ALTERNATING) {
        json_object_set_new(assumed, "sliding_window", json_null());
    }
    json_object_update_missing(given, assumed);
    char key[64];
    snprintf(key, sizeof key, "%s.rope.dimension_count", family->names[ORIGIN_GGUF]);
    const json_t *turned = json_object_get(metadata, key);
    if (turned && head_size) {
        // The half keeps the product from rounding down.
        json_object_set_new(given, "partial_rotary_factor",
                            json_real((json_number_value(turned) + 0.5) / (double)head_size));
    }
    translate_window_pattern(given);
    return error->status;
}

static json_t *list_floats(const DecoderWeight *tensor) {
    json_t *list = json_array();
    ElementType type = tensor->type.element;
    bool is_plain = !tensor->format && tensor->type.rank == 1 && tensor->type.dims[0] <= MAX_HEADS;
    for (int64_t i = 0; is_plain && i < tensor->type.dims[0]; i++) {
        json_array_append_new(
            list, json_real(element_to_double(type, scalar_load(type, tensor->data.data, i))));
    }
    return list;
}

static void take_tensors(Model *model, const Gguf *gguf, json_t *rope) {
    FOR_EACH (tensor, gguf->tensors) {
        size_t i = 0;
        while (i < COUNT_OF(ROPE_TENSORS) && strcmp(ROPE_TENSORS[i].name, tensor->name) != 0) {
            i++;
        }
        if (i < COUNT_OF(ROPE_TENSORS)) {
            json_object_set_new(rope, ROPE_TENSORS[i].parameter, list_floats(tensor));
        } else {
            PUSH(&model->arena, &model->language->decoder.weights, *tensor);
        }
    }
}

static int64_t split_number(const Gguf *gguf, const char *key) {
    return json_integer_value(json_object_get(gguf->metadata, key));
}

static Status take_shard(Model *model, const char *path, const Gguf *first, int64_t number,
                         json_t *rope, Error *error) {
    CheckpointFile mapped;
    TRY(checkpoint_map(&model->language->checkpoint, path, &mapped, error));
    SCOPED(Gguf) gguf = {0};
    if (gguf_read(&model->arena, mapped.file.bytes, &gguf, error) != STATUS_OK) {
        return error_prefix(error, "%s", path);
    }
    if (split_number(&gguf, "split.no") != number ||
        split_number(&gguf, "split.count") != split_number(first, "split.count") ||
        model->language->decoder.weights.count + gguf.tensors.count > GGUF_MAX_TENSORS) {
        return FAIL(error, STATUS_INVALID, "%s is not part %lld of this model", path,
                    (long long)number + 1);
    }
    take_tensors(model, &gguf, rope);
    return STATUS_OK;
}

// The others lie beside the first, as NAME-00002-of-00003.gguf does.
static Status take_other_shards(Model *model, const Gguf *first, json_t *rope, Error *error) {
    long long count = split_number(first, "split.count");
    char ending[64];
    size_t length = (size_t)snprintf(ending, sizeof ending, "-00001-of-%05lld.gguf", count);
    size_t whole = strlen(model->path);
    if (count > 1 && (split_number(first, "split.no") != 0 || whole < length ||
                      strcmp(model->path + whole - length, ending) != 0)) {
        return FAIL(
            error, STATUS_INVALID,
            "this is one of a model's %lld parts: give the first, whose name must end in %s", count,
            ending);
    }
    for (long long i = 1; i < count; i++) {
        Path path;
        TRY(path_format(&path, error, "%.*s-%05lld-of-%05lld.gguf", (int)(whole - length),
                        model->path, i + 1, count));
        TRY(take_shard(model, path.text, first, i, rope, error));
    }
    return STATUS_OK;
}

Status language_load_gguf(Model *model, Error *error) {
    Decoder *decoder = &model->language->decoder;
    SCOPED(Gguf) gguf = {0};
    TRY(gguf_read(&model->arena, model->language->gguf, &gguf, error));
    json_t *rope = json_object();
    json_auto_t *given = json_pack("{s:o}", "rope_parameters", rope);
    take_tensors(model, &gguf, rope);
    TRY(take_other_shards(model, &gguf, rope, error));
    const char *name = json_string_value(json_object_get(gguf.metadata, "general.architecture"));
    if (json_object_get(gguf.metadata, "adapter.type")) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported adapter, such as a LoRA: merge it into its base model");
    }
    TRY(family_find(ORIGIN_GGUF, name ? name : "", &decoder->family, error));
    decoder->from_gguf = true;
    TRY(translate_keys(decoder->family, gguf.metadata, given, rope, error));
    TRY(derive_settings(decoder->family, gguf.metadata, given, error));
    settle_rope_type(rope);
    json_auto_t *settings = config_complete(decoder->family, given);
    TRY(config_read(&model->arena, settings, decoder, error));
    return gguf_attach_text(model, gguf.metadata, settings, error);
}
