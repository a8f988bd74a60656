// Checks every byte of the builds that a device has, and repairs what it can. It moves no
// reference.
#pragma once

#include "runner/cache/download.h"

// Start it as {0}.
typedef struct {
    int builds; // a build counts once for each target that was pulled
    int64_t downloaded_bytes;
    TextList repaired, problems; // a line for each build
} CacheHealth;

// The source may have no client. The findings live in `arena`.
Status cache_verify(const Cache *cache, const PullSource *source, Arena *arena, CacheHealth *health,
                    Error *error);
