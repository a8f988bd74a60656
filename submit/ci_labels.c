#include "submit/ci_labels.h"

#include <stdlib.h>
#include <string.h>

#include "artifacts/message.h"

enum { MOST_PARTS = 5 };

// A label is made of its parts, of which "$NAME" is a variable. The first row of a key whose
// variables are all set is the one that counts.
static const struct {
    const char *service; // the variable that is "true" under it
    const char *key;
    const char *parts[MOST_PARTS];
} SOURCES[] = {
    {"GITHUB_ACTIONS", "commit", {"$GITHUB_SHA"}},
    // In a pull request, the ref's name is such as "12/merge".
    {"GITHUB_ACTIONS", "branch", {"$GITHUB_HEAD_REF"}},
    {"GITHUB_ACTIONS", "branch", {"$GITHUB_REF_NAME"}},
    {"GITHUB_ACTIONS", "job", {"$GITHUB_JOB"}},
    {"GITHUB_ACTIONS",
     "job_url",
     {"$GITHUB_SERVER_URL", "/", "$GITHUB_REPOSITORY", "/actions/runs/", "$GITHUB_RUN_ID"}},
    {"GITHUB_ACTIONS", "repository", {"$GITHUB_REPOSITORY"}},
    {"GITLAB_CI", "commit", {"$CI_COMMIT_SHA"}},
    {"GITLAB_CI", "branch", {"$CI_COMMIT_REF_NAME"}},
    {"GITLAB_CI", "job", {"$CI_JOB_NAME"}},
    {"GITLAB_CI", "job_url", {"$CI_JOB_URL"}},
    {"GITLAB_CI", "repository", {"$CI_PROJECT_PATH"}},
};

static bool join_parts(const char *const *parts, Buffer *value) {
    for (int i = 0; i < MOST_PARTS && parts[i]; i++) {
        const char *text = parts[i][0] == '$' ? getenv(parts[i] + 1) : parts[i];
        if (!text || !text[0]) {
            return false;
        }
        buffer_format(value, "%s", text);
    }
    return true;
}

static bool is_true(const char *variable) {
    const char *value = getenv(variable);
    return value && strcmp(value, "true") == 0;
}

bool ci_service_is_present(void) {
    bool present = false;
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++) {
        present |= is_true(SOURCES[i].service);
    }
    return present;
}

void ci_labels_add(json_t *labels) {
    for (size_t i = 0; i < COUNT_OF(SOURCES); i++) {
        SCOPED(Buffer) value = {0};
        if (is_true(SOURCES[i].service) && !json_object_get(labels, SOURCES[i].key) &&
            join_parts(SOURCES[i].parts, &value)) {
            json_object_set_new(labels, SOURCES[i].key, json_of_text(buffer_text(&value)));
        }
    }
}
