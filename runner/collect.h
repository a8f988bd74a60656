// Frees a device's disk. A process that has a removed file mapped keeps its contents.
#pragma once

#include "runner/cache.h"

// Removes all that no record leads to, and that no pull of the last week claims. The
// caller holds the lock.
Status cache_sweep(const Cache *cache, Error *error);

typedef struct {
    double now; // in seconds since 1970
    // A build that was replaced longer ago than this is no longer kept for a rollback, nor is the
    // progress of a pull that was cut off.
    double keep_seconds;
    // Past this size, all of both goes, and then whole references, each oldest first.
    int64_t max_bytes;
    bool dry_run;
} CachePolicy;

typedef struct {
    int64_t freed_bytes;
    int64_t kept_bytes;
} CacheUsage;

// Takes the lock. It does nothing in a home that has never pulled.
Status cache_collect(const char *home, const CachePolicy *policy, CacheUsage *usage, Error *error);
