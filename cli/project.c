#include "cli/project.h"

#include <string.h>

#include "artifacts/message.h"
#include "artifacts/reference.h"
#include "base/file.h"

typedef enum {
    HOLDS_TEXTS,
    HOLDS_PATHS,
    HOLDS_ARCHIVE,
    HOLDS_PAIRS,
    HOLDS_NUMBER,
    HOLDS_TEXT
} Shape;

// The keys of a model that stand for flags. At the top of the file, those that are `shared` hold
// for each model that does not have them.
static const struct {
    const char *key;
    Flag flag;
    Shape shape;
    bool shared;
} KEYS[] = {
    {"weights", FLAG_WEIGHTS, HOLDS_PATHS},    {"dims", FLAG_DIM, HOLDS_PAIRS},
    {"replicas", FLAG_REPLICAS, HOLDS_NUMBER}, {"targets", FLAG_TARGET, HOLDS_TEXTS, true},
    {"tags", FLAG_TAG, HOLDS_TEXTS, true},     {"labels", FLAG_LABEL, HOLDS_PAIRS, true},
    {"quantize", FLAG_QUANTIZE, HOLDS_TEXT},   {"files", FLAG_FILE, HOLDS_PATHS},
    {"sample", FLAG_SAMPLE, HOLDS_ARCHIVE},
};

typedef struct {
    const char *path;
    const Invocation *invocation;
    json_t *root;
} Project;

static Status check_keys(json_t *object, bool of_model, Error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        bool known = of_model ? strcmp(key, "name") == 0 || strcmp(key, "model") == 0
                              : strcmp(key, "models") == 0;
        for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
            known |= (of_model || KEYS[i].shared) && strcmp(key, KEYS[i].key) == 0;
        }
        if (!known) {
            return FAIL(error, STATUS_INVALID, "unknown key \"%s\": use %s", key,
                        of_model ? "name, model, weights, files, sample, dims, replicas, "
                                   "quantize, targets, tags or labels"
                                 : "models, targets, tags or labels");
        }
    }
    return STATUS_OK;
}

static const char *resolve(const Project *project, const char *path) {
    const char *slash = strrchr(project->path, '/');
    int folder_length = slash && path[0] != '/' ? (int)(slash + 1 - project->path) : 0;
    return arena_format(project->invocation->arena, "%.*s%s", folder_length, project->path, path);
}

// NULL unless it is a text or a whole number.
static const char *spell(Arena *arena, const json_t *value) {
    if (json_is_integer(value)) {
        return arena_format(arena, "%lld", json_integer_value(value));
    }
    return json_is_string(value) ? arena_format(arena, "%s", json_string_value(value)) : NULL;
}

static bool has_pair(const TextList *pairs, const char *key) {
    FOR_EACH (pair, *pairs) {
        if (strncmp(*pair, key, strlen(key)) == 0 && (*pair)[strlen(key)] == '=') {
            return true;
        }
    }
    return false;
}

// A key that `values` has already keeps its value.
static Status add_pairs(Arena *arena, json_t *pairs, TextList *values, Error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    bool good = json_is_object(pairs);
    json_object_foreach(pairs, key, value) {
        const char *text = spell(arena, value);
        good &= text && key[0] && !strchr(key, '=');
        if (good && !has_pair(values, key)) {
            PUSH(arena, values, arena_format(arena, "%s=%s", key, text));
        }
    }
    return good ? STATUS_OK
                : FAIL(error, STATUS_INVALID,
                       "expected an object whose values are strings or integers");
}

// One text stands for a list of one.
static Status add_values(const Project *project, Shape shape, json_t *given, TextList *values,
                         Error *error) {
    Arena *arena = project->invocation->arena;
    if (shape == HOLDS_PAIRS) {
        return add_pairs(arena, given, values, error);
    }
    if (shape == HOLDS_NUMBER) {
        PUSH(arena, values, spell(arena, given));
        return json_is_integer(given) ? STATUS_OK
                                      : FAIL(error, STATUS_INVALID, "expected an integer");
    }
    if ((shape == HOLDS_TEXT || shape == HOLDS_ARCHIVE) && json_string_length(given) == 0) {
        return FAIL(error, STATUS_INVALID, "expected a string");
    }
    if (shape == HOLDS_ARCHIVE) {
        PUSH(arena, values, arena_format(arena, "@%s", resolve(project, spell(arena, given))));
        return STATUS_OK;
    }
    size_t count = json_is_array(given) ? json_array_size(given) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        if (json_string_length(item) == 0) {
            return FAIL(error, STATUS_INVALID, "expected a list of strings");
        }
        const char *text = spell(arena, item);
        PUSH(arena, values, shape == HOLDS_PATHS ? resolve(project, text) : text);
    }
    return STATUS_OK;
}

static Status read_model(const Project *project, json_t *entry, Invocation *model, Error *error) {
    Arena *arena = project->invocation->arena;
    const char *name = NULL;
    const char *path = NULL;
    TRY(check_keys(entry, true, error));
    TRY(json_read(entry, "it", error, "{s:s, s:s}", "name", &name, "model", &path));
    TRY(model_name_check(name, error));
    *model = *project->invocation;
    model->operands = model->flags[FLAG_NAME] = (TextList){0};
    PUSH(arena, &model->operands, resolve(project, path));
    PUSH(arena, &model->flags[FLAG_NAME], arena_format(arena, "%s", name));
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        TextList *values = &model->flags[KEYS[i].flag];
        if (KEYS[i].flag == FLAG_TARGET && values->count > 0) {
            continue;
        }
        // The list is the command line's, so the first addition must copy it.
        values->capacity = values->count;
        json_t *given = json_object_get(entry, KEYS[i].key);
        given = given ? given : json_object_get(project->root, KEYS[i].key);
        if (given && add_values(project, KEYS[i].shape, given, values, error) != STATUS_OK) {
            return error_prefix(error, "\"%s\"", KEYS[i].key);
        }
    }
    return STATUS_OK;
}

static Status read_models(const Project *project, Invocations *models, Error *error) {
    TRY(check_keys(project->root, false, error));
    const json_t *entries = json_object_get(project->root, "models");
    if (json_array_size(entries) == 0) {
        return FAIL(error, STATUS_INVALID, "expected \"models\", a list of one or more models");
    }
    const char *wanted = flag_text(project->invocation, FLAG_NAME, NULL);
    SCOPED(Json) names = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        Invocation model = {0};
        if (read_model(project, json_array_get(entries, i), &model, error) != STATUS_OK) {
            return error_prefix(error, "models[%zu]", i);
        }
        const char *name = flag_text(&model, FLAG_NAME, "");
        if (json_object_get(names, name)) {
            return FAIL(error, STATUS_INVALID, "two models are called %s", name);
        }
        json_object_set_new(names, name, json_true());
        if (!wanted || strcmp(wanted, name) == 0) {
            PUSH(project->invocation->arena, models, model);
        }
    }
    return models->count > 0 ? STATUS_OK
                             : FAIL(error, STATUS_NOT_FOUND, "no model is called %s", wanted);
}

Status project_read(const char *path, const Invocation *invocation, Invocations *models,
                    Error *error) {
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        if (!KEYS[i].shared && flag_given(invocation, KEYS[i].flag)) {
            return FAIL(error, STATUS_USAGE, "set \"%s\" for each model in %s, not with a flag",
                        KEYS[i].key, path);
        }
    }
    SCOPED(Buffer) contents = {0};
    TRY(file_read(path, &contents, error));
    Bytes text =
        bytes_without_mark((Bytes){(const uint8_t *)buffer_text(&contents), contents.size});
    json_error_t fault;
    SCOPED(Json)
    root = json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, &fault);
    if (!root) {
        error_set(error, STATUS_INVALID, "%s:%d:%d: error: %s", path, fault.line, fault.column,
                  fault.text);
        error->located = true;
        return STATUS_INVALID;
    }
    return read_models(&(Project){path, invocation, root}, models, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "%s", path);
}
