// Numbers and names that nobody can guess.
#pragma once

#include <stdlib.h>

#include "base/digest.h"

// From 0 to INT64_MAX.
static inline int64_t random_integer(void) {
    int64_t value = 0;
    arc4random_buf(&value, sizeof value);
    return value & INT64_MAX;
}

static inline Digest random_digest(void) {
    Digest digest;
    arc4random_buf(&digest, sizeof digest);
    return digest;
}

static inline DigestText random_text(void) {
    Digest digest = random_digest();
    return digest_text(&digest);
}
