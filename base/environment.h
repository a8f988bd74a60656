// The process's environment, in which an empty variable counts as one that is not set.
#pragma once

#include <stdlib.h>

static inline const char *environment_text(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && value[0] ? value : otherwise;
}
