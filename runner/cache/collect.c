#include "runner/cache/collect.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/stopwatch.h"
#include "runner/cache/headroom.h"
#include "runner/cache/record.h"
#include "runner/cache/staging.h"

enum {
    CUT_OFF_PULL_SECONDS = 7 * 86400,
    SLACK_BYTES = 256 << 10, // for a pull's hold, record and sums
};

// Whether a file's name starts with one of the digests.
static bool is_listed(const char *name, const DigestList *digests) {
    DigestText start = {0};
    Digest digest;
    memcpy(start.text, name, strnlen(name, sizeof start.text - 1));
    return digest_parse(start.text, &digest) && digest_list_has(digests, &digest);
}

static Status list_held(const Cache *cache, const DigestList *manifests, Arena *arena,
                        DigestList *objects, Error *error) {
    CacheNames holds = cache_list(cache, CACHE_HOLDS, arena);
    FOR_EACH (name, holds) {
        SCOPED(Buffer) held = {0};
        if (is_listed(*name, manifests)) {
            TRY(file_read(cache_path(cache, CACHE_HOLDS, *name).text, &held, error));
        }
        for (size_t i = 0; i < held.size / sizeof(Digest); i++) {
            PUSH(arena, objects, ((const Digest *)held.data)[i]);
        }
    }
    digest_list_sort(objects);
    return STATUS_OK;
}

// `usage` may be NULL, which saves looking at what stays.
static void sweep_area(const Cache *cache, CacheArea area, const DigestList *live, bool dry_run,
                       CacheUsage *usage) {
    SCOPED(Arena) arena = {0};
    CacheNames names = cache_list(cache, area, &arena);
    FOR_EACH (name, names) {
        bool spare = !is_listed(*name, live);
        struct stat facts = {0};
        if (usage) {
            stat(cache_path(cache, area, *name).text, &facts);
        }
        bool freed = spare && (dry_run || unlink(cache_path(cache, area, *name).text) == 0);
        if (usage) {
            *(freed ? &usage->freed_bytes : &usage->kept_bytes) += facts.st_size;
        }
    }
}

// What a process left as it died. Files of these areas are written under the lock.
static void remove_parts(const Cache *cache, CacheArea area) {
    SCOPED(Arena) arena = {0};
    CacheNames names = cache_list(cache, area, &arena);
    FOR_EACH (name, names) {
        if (strstr(*name, "." FILE_TEMPORARY_PREFIX) == *name) {
            unlink(cache_path(cache, area, *name).text);
        }
    }
}

// Holds go first, so that none outlives its objects. `needed` may be NULL.
static Status sweep(const Cache *cache, const RecordFiles *records, const DigestList *needed,
                    double cut_off_before, bool dry_run, CacheUsage *usage, Error *error) {
    SCOPED(Arena) arena = {0};
    DigestList manifests = record_manifests(&arena, records);
    StagingSweep pulls = {cut_off_before, dry_run};
    TRY(staging_sweep(cache, &arena, &pulls, error));
    if (usage) {
        usage->freed_bytes += pulls.freed_bytes;
        usage->kept_bytes += pulls.kept_bytes;
    }
    DigestList objects = pulls.claimed;
    for (int i = 0; needed && i < needed->count; i++) {
        PUSH(&arena, &objects, needed->items[i]);
    }
    TRY(list_held(cache, &manifests, &arena, &objects, error));
    sweep_area(cache, CACHE_HOLDS, &manifests, dry_run, usage);
    sweep_area(cache, CACHE_OBJECTS, &objects, dry_run, usage);
    if (!dry_run) {
        remove_parts(cache, CACHE_RECORDS);
        remove_parts(cache, CACHE_TOP);
    }
    return STATUS_OK;
}

Status cache_sweep(const Cache *cache, Error *error) {
    SCOPED(Arena) arena = {0};
    RecordFiles records = {0};
    TRY(record_list(cache, &arena, &records, error));
    TRY(sweep(cache, &records, NULL, time_now() - CUT_OFF_PULL_SECONDS, false, NULL, error));
    if (records.count) {
        headroom_refill(cache);
    }
    return STATUS_OK;
}

static int newest_first(const void *a, const void *b) {
    double first = ((const RecordFile *)a)->switched_seconds;
    double second = ((const RecordFile *)b)->switched_seconds;
    return (first < second) - (first > second);
}

static Status list_newest_first(const Cache *cache, Arena *arena, RecordFiles *all, Error *error) {
    TRY(record_list(cache, arena, all, error));
    if (all->items) {
        qsort(all->items, (size_t)all->count, sizeof(RecordFile), newest_first);
    }
    return STATUS_OK;
}

// Room is made in steps. Oldest first, each record loses the build before its own, and then each
// goes. Returns what `steps` of them leave of the records, which are newest first. A record need
// not be written again: a build whose hold has gone is not on the device.
static RecordFiles after_steps(Arena *arena, const RecordFiles *all, int steps) {
    RecordFiles left = {0};
    FOR_EACH (file, *all) {
        ptrdiff_t older = all->items + all->count - 1 - file;
        RecordFile kept = *file;
        if (older < steps) {
            kept.record.previous = kept.record.manifest;
        }
        if (all->count + older >= steps) {
            PUSH(arena, &left, kept);
        }
    }
    return left;
}

// Raises `steps` to the fewest that leave at most `max_bytes`, or else to `enough`. Each try reads
// the whole cache, so it bisects.
static Status count_steps(const Cache *cache, const RecordFiles *all, const DigestList *needed,
                          int64_t max_bytes, int enough, int *steps, Error *error) {
    for (int tried = *steps; *steps < enough; tried = (*steps + enough) / 2) {
        SCOPED(Arena) arena = {0};
        RecordFiles left = after_steps(&arena, all, tried);
        CacheUsage usage = {0};
        TRY(sweep(cache, &left, needed, INFINITY, true, &usage, error));
        if (usage.kept_bytes <= max_bytes) {
            enough = tried;
        } else {
            *steps = tried + 1;
        }
    }
    return STATUS_OK;
}

// No limit, on a file system that does not say.
static int64_t free_bytes(const Cache *cache) {
    struct statvfs disk;
    if (statvfs(cache->folder, &disk) != 0 || disk.f_blocks == 0) {
        return INT64_MAX;
    }
    return (int64_t)((geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize);
}

static Status free_up(const Cache *cache, int64_t bytes, const DigestList *needed, Error *error) {
    SCOPED(FileLock) lock = {0};
    SCOPED(Arena) arena = {0};
    RecordFiles all = {0};
    TRY(cache_lock(cache, &lock, error));
    TRY(list_newest_first(cache, &arena, &all, error));
    RecordFiles current = after_steps(&arena, &all, all.count);
    CacheUsage most = {0};
    TRY(sweep(cache, &current, needed, INFINITY, true, &most, error));
    if (most.freed_bytes < bytes) {
        return STATUS_OK;
    }
    int steps = 0;
    TRY(count_steps(cache, &all, needed, most.kept_bytes + most.freed_bytes - bytes, all.count,
                    &steps, error));
    RecordFiles kept = after_steps(&arena, &all, steps);
    return sweep(cache, &kept, needed, INFINITY, false, NULL, error);
}

Status cache_make_room(const Cache *cache, int64_t bytes, const DigestList *needed, Error *error) {
    bytes += SLACK_BYTES;
    int64_t spare = free_bytes(cache);
    if (spare < bytes) {
        TRY(free_up(cache, bytes - spare, needed, error));
        spare = free_bytes(cache);
    }
    return spare >= bytes
               ? STATUS_OK
               : FAIL(error, STATUS_EXHAUSTED,
                      "it needs at least %.1f MB, but the disk of %s has %.1f MB free: free some "
                      "space, or delete other models with `croft gc --local --max-size=SIZE`",
                      (double)bytes / 1e6, cache->folder, (double)spare / 1e6);
}

static Status remove_record(const Cache *cache, const RecordFile *file, Error *error) {
    Path path = cache_path(cache, CACHE_RECORDS, file->name);
    return unlink(path.text) == 0 ? STATUS_OK
                                  : error_from_errno(error, "cannot remove %s", path.text);
}

// Removes the records that the policy does not keep, and lists the others.
static Status choose_records(const Cache *cache, const CachePolicy *policy, Arena *arena,
                             RecordFiles *kept, Error *error) {
    RecordFiles all = {0};
    TRY(list_newest_first(cache, arena, &all, error));
    RecordFiles live = {0};
    RecordFiles gone = {0};
    int steps = 0;
    FOR_EACH (file, all) {
        bool old = policy->now - file->switched_seconds >= policy->keep_seconds;
        RecordFiles *list = old && file->numbered ? &gone : &live;
        PUSH(arena, list, *file);
        steps += old && !file->numbered;
    }
    TRY(count_steps(cache, &live, NULL, policy->max_bytes, 2 * live.count, &steps, error));
    *kept = after_steps(arena, &live, steps);
    for (int i = kept->count; live.items && i < live.count; i++) {
        PUSH(arena, &gone, live.items[i]);
    }
    FOR_EACH (file, gone) {
        TRY(policy->dry_run ? STATUS_OK : remove_record(cache, file, error));
    }
    return STATUS_OK;
}

Status cache_collect(const char *home, const CachePolicy *policy, CacheUsage *usage, Error *error) {
    Cache cache;
    *usage = (CacheUsage){0};
    TRY(cache_open(home, &cache, error));
    if (!file_exists(cache_path(&cache, CACHE_RECORDS, "").text)) {
        return STATUS_OK;
    }
    SCOPED(FileLock) lock = {0};
    SCOPED(Arena) arena = {0};
    RecordFiles kept = {0};
    TRY(cache_lock(&cache, &lock, error));
    TRY(choose_records(&cache, policy, &arena, &kept, error));
    double cut_off_before = policy->now - policy->keep_seconds;
    CacheUsage with_pulls = {0};
    TRY(sweep(&cache, &kept, NULL, cut_off_before, true, &with_pulls, error));
    return sweep(&cache, &kept, NULL,
                 with_pulls.kept_bytes > policy->max_bytes ? INFINITY : cut_off_before,
                 policy->dry_run, usage, error);
}
