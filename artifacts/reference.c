#include "artifacts/reference.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define ALPHANUMERICS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

static const char *const MODEL_ENDINGS[] = {".mlir", ".onnx", ".zip", ".mlirbc", ".gguf"};

bool reference_is_path(const char *text) {
    const char *ending = strrchr(text, '.');
    for (size_t i = 0; ending && i < COUNT_OF(MODEL_ENDINGS); i++) {
        if (strcasecmp(ending, MODEL_ENDINGS[i]) == 0) {
            return true;
        }
    }
    return text[0] == '.' || strchr(text, '/') != NULL;
}

Status name_check(const char *what, const char *text, Error *error) {
    size_t length = strspn(text, ALPHANUMERICS "._-");
    if (strspn(text, ALPHANUMERICS) == 0 || text[length] || length > NAME_LIMIT_BYTES) {
        return FAIL(error, STATUS_INVALID,
                    "\"%.200s\" cannot be a %s: use up to %d ASCII letters, digits and \"._-\", "
                    "and start with a letter or a digit",
                    text, what, NAME_LIMIT_BYTES);
    }
    if (reference_is_path(text)) {
        return FAIL(error, STATUS_INVALID, "\"%s\" cannot be a %s: it would be taken for a file",
                    text, what);
    }
    return STATUS_OK;
}

Status reference_parse(const char *text, Reference *reference, Error *error) {
    *reference = (Reference){0};
    size_t length = strcspn(text, ":@");
    char name[NAME_LIMIT_BYTES + 2];
    snprintf(name, sizeof name, "%.*s", (int)length, text);
    bool is_trial = strcmp(name, TRIAL_NAME) == 0 && text[length] == '@';
    TRY(is_trial ? STATUS_OK : name_check("model's name", name, error));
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
               : FAIL(error, STATUS_INVALID, "\"%.200s\" is not the number of a build", rest);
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
