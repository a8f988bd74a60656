#include "compiler/import/language/gguf_text.h"

#include <stdlib.h>
#include <string.h>

static const char TOKENIZER_PREFIX[] = "tokenizer.";

static const char *const STOP_KEYS[] = {
    "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};

// Many files name only one of the tokens that end their model's turn.
static const char *const STOP_TOKENS[] = {"<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>",
                                          "<|im_end|>",    "<|end|>",    "<|endoftext|>",
                                          "<end_of_turn>", "<eos>"};

typedef struct {
    const char *from, *to;
} Renaming;

static const Renaming GENERATION_KEYS[] = {
    {"tokenizer.ggml.bos_token_id", "bos_token_id"},
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
};

static void add_stop(json_t *stops, json_int_t token) {
    enum { MOST_STOPS = 64 };
    for (size_t i = 0; i < json_array_size(stops); i++) {
        if (json_integer_value(json_array_get(stops, i)) == token || i + 1 == MOST_STOPS) {
            return;
        }
    }
    json_array_append_new(stops, json_integer(token));
}

static json_t *list_stops(const json_t *metadata) {
    json_t *stops = json_array();
    for (size_t i = 0; i < COUNT_OF(STOP_KEYS); i++) {
        const json_t *token = json_object_get(metadata, STOP_KEYS[i]);
        if (json_is_integer(token)) {
            add_stop(stops, json_integer_value(token));
        }
    }
    const json_t *tokens = json_object_get(metadata, "tokenizer.ggml.tokens");
    for (size_t token = 0; token < json_array_size(tokens); token++) {
        const char *text = json_string_value(json_array_get(tokens, token));
        for (size_t i = 0; text && text[0] == '<' && i < COUNT_OF(STOP_TOKENS); i++) {
            if (strcmp(text, STOP_TOKENS[i]) == 0) {
                add_stop(stops, (json_int_t)token);
            }
        }
    }
    return stops;
}

Status gguf_attach_text(Model *model, json_t *metadata, json_t *settings, Error *error) {
    static const char CONTEXT[] = "max_position_embeddings";
    static const char FIRST_CONTEXT[] = "original_max_position_embeddings";
    json_auto_t *config = json_pack("{s:O, s:O*}", CONTEXT, json_object_get(settings, CONTEXT),
                                    FIRST_CONTEXT, json_object_get(settings, FIRST_CONTEXT));
    TRY(model_attach_json(model, "config.json", config, error));

    json_auto_t *generation = json_pack("{s:o}", "eos_token_id", list_stops(metadata));
    for (size_t i = 0; i < COUNT_OF(GENERATION_KEYS); i++) {
        json_t *value = json_object_get(metadata, GENERATION_KEYS[i].from);
        if (json_is_number(value)) {
            json_object_set(generation, GENERATION_KEYS[i].to, value);
        }
    }
    if (json_number_value(json_object_get(generation, "temperature")) > 0) {
        json_object_set_new(generation, "do_sample", json_true());
    }
    TRY(model_attach_json(model, "generation_config.json", generation, error));

    json_auto_t *tokenizer = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        if (strncmp(key, TOKENIZER_PREFIX, strlen(TOKENIZER_PREFIX)) == 0) {
            json_object_set(tokenizer, key, value);
        }
    }
    return json_object_get(tokenizer, "tokenizer.ggml.tokens")
               ? model_attach_json(model, "gguf_tokenizer.json", tokenizer, error)
               : STATUS_OK;
}
