#include "runner/collect.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runner/record.h"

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

static void sweep_area(const Cache *cache, CacheArea area, const DigestList *live, bool dry_run,
                       CacheUsage *usage) {
    SCOPED(Arena) arena = {0};
    CacheNames names = cache_list(cache, area, &arena);
    FOR_EACH (name, names) {
        Path path = cache_path(cache, area, *name);
        struct stat facts = {0};
        stat(path.text, &facts);
        bool freed = !is_listed(*name, live) && (dry_run || unlink(path.text) == 0);
        *(freed ? &usage->freed_bytes : &usage->kept_bytes) += facts.st_size;
    }
}

// Holds go first, so that none outlives its objects.
static Status sweep(const Cache *cache, const RecordFiles *records, bool dry_run, CacheUsage *usage,
                    Error *error) {
    SCOPED(Arena) arena = {0};
    DigestList manifests = record_manifests(&arena, records);
    DigestList objects = {0};
    TRY(list_held(cache, &manifests, &arena, &objects, error));
    *usage = (CacheUsage){0};
    sweep_area(cache, CACHE_HOLDS, &manifests, dry_run, usage);
    sweep_area(cache, CACHE_OBJECTS, &objects, dry_run, usage);
    sweep_area(cache, CACHE_STAGED, &(DigestList){0}, dry_run, usage);
    return STATUS_OK;
}

Status cache_sweep(const Cache *cache, Error *error) {
    SCOPED(Arena) arena = {0};
    RecordFiles records = {0};
    TRY(record_list(cache, &arena, &records, error));
    return sweep(cache, &records, false, &(CacheUsage){0}, error);
}

static int newest_first(const void *a, const void *b) {
    double first = ((const RecordFile *)a)->switched_seconds;
    double second = ((const RecordFile *)b)->switched_seconds;
    return (first < second) - (first > second);
}

// Changes the records, which are newest first, into those to keep.
static Status choose(const Cache *cache, const CachePolicy *policy, RecordFiles *records,
                     Error *error) {
    CacheUsage usage;
    TRY(sweep(cache, records, true, &usage, error));
    for (int i = records->count; i-- > 0;) {
        RecordFile *file = &records->items[i];
        bool expired = policy->now - file->switched_seconds >= policy->keep_seconds;
        if ((expired || usage.kept_bytes > policy->max_bytes) &&
            !digest_equal(&file->record.previous, &file->record.manifest)) {
            file->record.previous = file->record.manifest;
            TRY(sweep(cache, records, true, &usage, error));
        }
    }
    while (records->count > 0 && usage.kept_bytes > policy->max_bytes) {
        records->count--;
        TRY(sweep(cache, records, true, &usage, error));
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
    RecordFiles all = {0};
    TRY(cache_lock(&cache, &lock, error));
    TRY(record_list(&cache, &arena, &all, error));
    if (all.items) {
        qsort(all.items, (size_t)all.count, sizeof(RecordFile), newest_first);
    }
    RecordFiles kept = all;
    TRY(choose(&cache, policy, &kept, error));
    for (int i = 0; all.items && !policy->dry_run && i < all.count; i++) {
        Path path = cache_path(&cache, CACHE_RECORDS, all.items[i].name);
        if (i < kept.count) {
            TRY(record_write(&cache, all.items[i].name, &all.items[i].record, error));
        } else if (unlink(path.text) != 0) {
            return error_from_errno(error, "cannot remove %s", path.text);
        }
    }
    return sweep(&cache, &kept, policy->dry_run, usage, error);
}
