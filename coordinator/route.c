#include "coordinator/route.h"

#include <string.h>

static const Route *const TABLES[] = {
#define X(name) name##_ROUTES,
    ROUTE_FILES(X)
#undef X
};

static bool matches(const char *pattern, const char *path, Bytes *operand) {
    size_t before = strcspn(pattern, "{");
    if (!pattern[before]) {
        return strcmp(pattern, path) == 0;
    }
    if (strncmp(pattern, path, before) != 0) {
        return false;
    }
    const char *ending = strchr(pattern, '}') + 1;
    size_t length = strcspn(path + before, "/");
    if (strstr(pattern, "{reference}") && strlen(path + before) > strlen(ending)) {
        length = strlen(path + before) - strlen(ending);
    }
    *operand = (Bytes){(const uint8_t *)path + before, length};
    return length > 0 && strcmp(ending, path + before + length) == 0;
}

Status route_find(const char *method, const char *path, Arena *arena, const Route **route,
                  const char **operand, Error *error) {
    const Route *best = NULL;
    for (size_t i = 0; i < COUNT_OF(TABLES); i++) {
        for (const Route *row = TABLES[i]; row->method; row++) {
            Bytes found = bytes_of_text("");
            if (strcmp(method, row->method) == 0 && matches(row->path, path, &found) &&
                (!best || found.size < strlen(*operand))) {
                *route = best = row;
                *operand = arena_copy(arena, found.data, found.size);
            }
        }
    }
    if (best) {
        return STATUS_OK;
    }
    return FAIL(error, STATUS_NOT_FOUND, "croft " CROFT_VERSION " has no route %.10s %.200s",
                method, path);
}
