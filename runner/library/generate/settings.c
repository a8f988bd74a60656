#include "runner/library/generate/settings.h"

#include <math.h>
#include <string.h>

#include "artifacts/message.h"
#include "base/python_json.h"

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
        json_error_t fault;
        json_t *json = python_json_parse((Bytes){file->data, file->bytes}, &fault);
        if (json_object_set_new(files, file->name, json) != 0) {
            return FAIL(error, STATUS_INVALID, "%s of %s is not JSON: line %d: %s", file->name,
                        model->signature.name, fault.line, fault.text);
        }
    }
    return STATUS_OK;
}

// The first fault sticks.
typedef struct {
    const json_t *files;
    const char *wrong_file, *wrong_key, *wanted;
} Reader;

static bool is_number(const json_t *value) {
    return json_is_number(value);
}

static bool is_boolean(const json_t *value) {
    return json_is_boolean(value);
}

static bool is_integer(const json_t *value) {
    double number = json_number_value(value);
    return json_is_number(value) && number == floor(number);
}

static bool is_tokens(const json_t *value) {
    bool all = json_is_array(value) || is_integer(value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        all &= is_integer(json_array_get(value, i));
    }
    return all;
}

static const json_t *find(Reader *reader, const char *key, bool (*fits)(const json_t *value),
                          const char *wanted) {
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        const json_t *object = json_object_get(reader->files, PLACES[i].file);
        object = PLACES[i].outer ? json_object_get(object, PLACES[i].outer) : object;
        object = PLACES[i].inner ? json_object_get(object, PLACES[i].inner) : object;
        const json_t *value = json_object_get(object, key);
        if (!value || json_is_null(value)) {
            continue;
        }
        if (!fits(value) && !reader->wrong_key) {
            *reader = (Reader){reader->files, PLACES[i].file, key, wanted};
        }
        return value;
    }
    return NULL;
}

// Some files spell "none" as -1.
static int32_t count_at(Reader *reader, const char *key) {
    double number = json_number_value(find(reader, key, is_integer, "a whole number"));
    return (int32_t)fmin(fmax(number, 0), INT32_MAX);
}

static float real_at(Reader *reader, const char *key, float otherwise) {
    const json_t *value = find(reader, key, is_number, "a number");
    return value ? (float)json_number_value(value) : otherwise;
}

static void read_stop_tokens(Reader *reader, Arena *arena, CroftSampling *sampling) {
    const json_t *given = find(reader, "eos_token_id", is_tokens, "a token id, or a list of them");
    LIST(int32_t) tokens = {0};
    for (size_t i = 0; given && i < (json_is_array(given) ? json_array_size(given) : 1); i++) {
        double token = json_number_value(json_is_array(given) ? json_array_get(given, i) : given);
        if (token >= 0 && token <= INT32_MAX) {
            PUSH(arena, &tokens, (int32_t)token);
        }
    }
    sampling->stop_tokens = tokens.items;
    sampling->stop_count = tokens.count;
}

Status settings_read(const CroftModel *model, Arena *arena, Settings *settings, Error *error) {
    SCOPED(Json) files = json_object();
    TRY(parse_files(model, files, error));
    Reader reader = {files};
    *settings = (Settings){.short_context = count_at(&reader, "original_max_position_embeddings")};
    CroftSampling *sampling = &settings->sampling;
    // GenAI's builder writes a top_k of 1 for a model that does not sample.
    const json_t *samples = find(&reader, "do_sample", is_boolean, "true or false");
    if (json_is_true(samples)) {
        sampling->temperature = real_at(&reader, "temperature", 1);
        sampling->top_k = count_at(&reader, "top_k");
    }
    sampling->top_p = real_at(&reader, "top_p", 0);
    sampling->min_p = real_at(&reader, "min_p", 0);
    sampling->repetition_penalty = real_at(&reader, "repetition_penalty", 0);
    for (size_t i = 0; i < COUNT_OF(CONTEXT_KEYS) && !settings->context; i++) {
        settings->context = count_at(&reader, CONTEXT_KEYS[i]);
    }
    read_stop_tokens(&reader, arena, sampling);
    return reader.wrong_key
               ? FAIL(error, STATUS_INVALID, "%s in %s of %s must be %s", reader.wrong_key,
                      reader.wrong_file, model->signature.name, reader.wanted)
               : STATUS_OK;
}
