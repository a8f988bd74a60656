// Frees a device's disk. A process that has a removed file mapped keeps its contents.
#pragma once

#include "runner/cache/cache.h"

// Removes all that no record leads to, and that no pull of the last week claims, and then
// refills the headroom. The caller holds the lock.
Status cache_sweep(const Cache *cache, Error *error);

// Sees that the disk has this many bytes free. If that takes it and is enough, it drops builds that
// were replaced, oldest first, and what pulls that were cut off left, but none of the `needed`
// objects. It takes the lock.
Status cache_make_room(const Cache *cache, int64_t bytes, const DigestList *needed, Error *error);

typedef struct {
    double now; // in seconds since 1970
    // A build that was replaced longer ago than this is no longer kept for a rollback, nor is the
    // progress of a pull that was cut off, nor a NAME@BUILD that has not been used since.
    double keep_seconds;
    // Past this size, all of both goes, and then whole references, each oldest first.
    int64_t max_bytes;
    bool dry_run;
} CachePolicy;

typedef struct {
    int64_t freed_bytes;
    int64_t kept_bytes;
} CacheUsage;

// Takes the lock. It only removes files, so it works on a full disk. It does nothing in a home that
// has never pulled.
Status cache_collect(const char *home, const CachePolicy *policy, CacheUsage *usage, Error *error);
