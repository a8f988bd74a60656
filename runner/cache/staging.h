// The pulls that are under way on a device, or were cut off. Each reference has a folder in
// CACHE_STAGED, with the objects that its pull is writing, and a claim: the list of the objects
// that no sweep may take from it. A pull holds its claim's lock from start to end, and the cache's
// lock only for moments, so pulls of different references do not wait for each other.
#pragma once

#include "base/interruption.h"
#include "runner/cache/cache.h"

// Start it as {0}.
typedef struct {
    Cache cache; // stages objects in this pull's folder
    FileLock lock;
} Staging;

// Waits for any other pull with this name, and takes over what an earlier one left.
// STATUS_CONFLICT if that pull still runs after `wait_seconds`, which may be INFINITY.
Status staging_begin(const Cache *cache, const char *name, double wait_seconds,
                     const Interruption *interruption, Staging *staging, Error *error);
// Replaces the claim, and drops what was staged for other objects. Claim an object before looking
// whether the cache has it. It takes the cache's lock.
Status staging_claim(const Staging *staging, const DigestList *sorted, Error *error);
// The room on the disk that an object of this size still needs, beyond what is staged of it.
int64_t staging_room_for(const Staging *staging, const Digest *key, int64_t bytes);
// Makes a damaged object a staged one of the right size, whose intact chunks a download will keep.
Status staging_take_back(const Staging *staging, const Digest *key, int64_t bytes, Error *error);
// Drops the claim and all that is staged. The caller holds the cache's lock.
void staging_end(Staging *staging);
// Leaves both for the next pull.
void Staging_release(Staging *staging);

// The caches of all pulls that have a folder, this one's first, to read what they have staged.
typedef LIST(Cache) Stagings;
Stagings staging_list(const Cache *cache, Arena *arena);

typedef struct {
    double cut_off_before; // pulls that began before this time and are not running go
    bool dry_run;
    // staging_sweep adds to these.
    DigestList claimed;
    int64_t freed_bytes, kept_bytes;
} StagingSweep;

// The caller holds the cache's lock.
Status staging_sweep(const Cache *cache, Arena *arena, StagingSweep *sweep, Error *error);
