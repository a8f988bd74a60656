#include "artifacts/reference.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define ALPHANUMERICS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

static const char *const MODEL_ENDINGS[] = {".mlir", ".onnx", ".zip", ".mlirbc", ".gguf"};

// The API has GET /v1/models/NAME, and GET /v1/models/NAME/WORD for each of these.
static const char *const ROUTE_WORDS[] = {"diff", "manifest"};

static bool has_model_ending(const char *text) {
    const char *ending = strrchr(text, '.');
    for (size_t i = 0; ending && i < COUNT_OF(MODEL_ENDINGS); i++) {
        if (strcasecmp(ending, MODEL_ENDINGS[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool reference_is_in_registry(const char *text) {
    return strncmp(text, REGISTRY_SCHEME, strlen(REGISTRY_SCHEME)) == 0;
}

bool reference_is_path(const char *text) {
    if (reference_is_in_registry(text)) {
        return false;
    }
    if (has_model_ending(text) || text[0] == '.') {
        return true;
    }
    Error not_a_reference;
    return strchr(text, '/') &&
           (access(text, F_OK) == 0 ||
            reference_parse(text, &(Reference){0}, &not_a_reference) != STATUS_OK);
}

// What follows the parts that start `text`; NULL if one of them starts badly.
static const char *skip_parts(const char *text, bool several) {
    while (strspn(text, ALPHANUMERICS) > 0) {
        text += strspn(text, ALPHANUMERICS "._-");
        if (!several || *text != '/') {
            return text;
        }
        text++;
    }
    return NULL;
}

static Status check_parts(const char *what, const char *text, bool several, Error *error) {
    const char *rest = skip_parts(text, several);
    if (!rest || *rest || strlen(text) > NAME_LIMIT_BYTES) {
        return FAIL(error, STATUS_INVALID,
                    "\"%.200s\" cannot be a %s: use up to %d ASCII letters, digits and \"._-\", "
                    "and start with a letter or a digit%s",
                    text, what, NAME_LIMIT_BYTES, several ? ", also after each \"/\"" : "");
    }
    if (has_model_ending(text)) {
        return FAIL(error, STATUS_INVALID,
                    "\"%s\" cannot be a %s: it ends like the name of a model file", text, what);
    }
    return STATUS_OK;
}

Status name_check(const char *what, const char *text, Error *error) {
    return check_parts(what, text, false, error);
}

Status model_name_check(const char *text, Error *error) {
    TRY(check_parts("model's name", text, true, error));
    const char *slash = strrchr(text, '/');
    for (size_t i = 0; slash && i < COUNT_OF(ROUTE_WORDS); i++) {
        if (strcmp(slash + 1, ROUTE_WORDS[i]) == 0) {
            return FAIL(error, STATUS_INVALID,
                        "\"%s\" cannot be a model's name: the farm's API reserves the ending %s",
                        text, slash);
        }
    }
    return STATUS_OK;
}

Status prefix_check(const char *text, Error *error) {
    char stem[NAME_LIMIT_BYTES + 2];
    int length = snprintf(stem, sizeof stem, "%s", text);
    if (length > 1 && length <= NAME_LIMIT_BYTES && stem[length - 1] == '/') {
        stem[length - 1] = 0;
    }
    return check_parts("prefix", stem, true, error);
}

bool prefix_covers(const char *prefix, const char *name) {
    size_t length = strlen(prefix);
    return length == 0 || (strncmp(name, prefix, length) == 0 &&
                           (prefix[length - 1] == '/' || !name[length] || name[length] == '/'));
}

Status reference_parse(const char *text, Reference *reference, Error *error) {
    *reference = (Reference){0};
    if (reference_is_in_registry(text)) {
        return FAIL(error, STATUS_INVALID,
                    "%.300s is in a registry: `croft pull` it, and then use its model's NAME:TAG",
                    text);
    }
    size_t length = strcspn(text, ":@");
    char name[NAME_LIMIT_BYTES + 2];
    snprintf(name, sizeof name, "%.*s", (int)length, text);
    bool is_trial = strcmp(name, TRIAL_NAME) == 0 && text[length] == '@';
    TRY(is_trial ? STATUS_OK : model_name_check(name, error));
    memcpy(reference->name, name, length);
    if (!text[length]) {
        return STATUS_OK;
    }
    const char *rest = text + length + 1;
    if (text[length] == ':') {
        TRY(name_check("tag", rest, error));
        memcpy(reference->tag, rest, strlen(rest) + 1);
        return STATUS_OK;
    }
    size_t digits = strspn(rest, DIGITS);
    reference->build = rest[digits] || digits > 18 ? 0 : strtoll(rest, NULL, 10);
    return reference->build > 0
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "\"%.200s\" is not a build number, such as the 7 in NAME@7", rest);
}

ReferenceText reference_text(const Reference *reference) {
    ReferenceText spelled;
    if (reference->build) {
        snprintf(spelled.text, sizeof spelled.text, "%s@%" PRId64, reference->name,
                 reference->build);
    } else {
        snprintf(spelled.text, sizeof spelled.text, "%s%s%s", reference->name,
                 reference->tag[0] ? ":" : "", reference->tag);
    }
    return spelled;
}
