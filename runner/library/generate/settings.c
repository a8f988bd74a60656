#include "runner/library/generate/settings.h"

#include <string.h>

#include "artifacts/message.h"

// Where a setting may stand: in a file, inside up to two objects. The first that has it counts.
static const struct {
    const char *file, *outer, *inner;
} PLACES[] = {
    {"generation_config.json"},
    {"genai_config.json", "model"},
    {"genai_config.json", "search"},
    {"config.json"},
    {"config.json", "rope_scaling"},
    {"config.json", "rope_parameters"},
    {"config.json", "text_config"},
    {"config.json", "text_config", "rope_scaling"},
    {"config.json", "text_config", "rope_parameters"},
};

static const char *const CONTEXT_KEYS[] = {"context_length", "max_position_embeddings",
                                           "n_positions", "max_seq_len"};

// `files` gets each by its name.
static Status parse_files(const CroftModel *model, json_t *files, Error *error) {
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        const CroftFile *file = croft_model_file(model, PLACES[i].file);
        if (!file || json_object_get(files, file->name)) {
            continue;
        }
        size_t mark = file->bytes >= 3 && memcmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        json_error_t fault;
        json_t *json = json_loadb((const char *)file->data + mark, file->bytes - mark,
                                  JSON_DECODE_INT_AS_REAL, &fault);
        if (json_object_set_new(files, file->name, json) != 0) {
            return FAIL(error, STATUS_INVALID, "%s of %s is not JSON: line %d: %s", file->name,
                        model->signature.name, fault.line, fault.text);
        }
    }
    return STATUS_OK;
}

static const json_t *find(const json_t *files, const char *key) {
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        const json_t *object = json_object_get(files, PLACES[i].file);
        object = PLACES[i].outer ? json_object_get(object, PLACES[i].outer) : object;
        object = PLACES[i].inner ? json_object_get(object, PLACES[i].inner) : object;
        const json_t *value = json_object_get(object, key);
        if (value && !json_is_null(value)) {
            return value;
        }
    }
    return NULL;
}

// 0 unless it is a number that an int32_t holds, and not negative.
static int32_t count_of(const json_t *value) {
    double number = json_number_value(value);
    return number >= 0 && number <= INT32_MAX ? (int32_t)number : 0;
}

static float real_at(const json_t *files, const char *key, float otherwise) {
    const json_t *value = find(files, key);
    return json_is_number(value) ? (float)json_number_value(value) : otherwise;
}

static void read_stop_tokens(const json_t *given, Arena *arena, CroftSampling *sampling) {
    LIST(int32_t) tokens = {0};
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : 1); i++) {
        const json_t *token = json_is_array(given) ? json_array_get(given, i) : given;
        if (json_is_number(token) && json_number_value(token) == count_of(token)) {
            PUSH(arena, &tokens, count_of(token));
        }
    }
    sampling->stop_tokens = tokens.items;
    sampling->stop_count = tokens.count;
}

Status settings_read(const CroftModel *model, Arena *arena, Settings *settings, Error *error) {
    SCOPED(Json) files = json_object();
    TRY(parse_files(model, files, error));
    bool samples = json_is_true(find(files, "do_sample"));
    *settings = (Settings){
        .short_context = count_of(find(files, "original_max_position_embeddings")),
        .sampling = {.temperature = samples ? real_at(files, "temperature", 1) : 0,
                     // GenAI's builder writes a top_k of 1 for a model that does not sample.
                     .top_k = samples ? count_of(find(files, "top_k")) : 0,
                     .top_p = real_at(files, "top_p", 0),
                     .min_p = real_at(files, "min_p", 0),
                     .repetition_penalty = real_at(files, "repetition_penalty", 0)},
    };
    for (size_t i = 0; i < COUNT_OF(CONTEXT_KEYS) && !settings->context; i++) {
        settings->context = count_of(find(files, CONTEXT_KEYS[i]));
    }
    read_stop_tokens(find(files, "eos_token_id"), arena, &settings->sampling);
    return STATUS_OK;
}
