// URLs of farms and other services, parsed by libcurl.
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    const char *url;
    const char *origin; // its scheme, host and port
    bool is_secure, is_loopback;
} Url;

// STATUS_INVALID unless it is an http:// or https:// URL. `text` may be relative to `base`, which
// may be NULL. The texts live in `arena`.
Status url_parse(Arena *arena, const char *base, const char *text, Url *url, Error *error);
