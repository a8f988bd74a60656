#define XXH_INLINE_ALL

#include "runner/cache/sums.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static Status map_sums(const Cache *cache, MappedFile *file, Error *error) {
    Status status = file_map(cache_path(cache, CACHE_TOP, "sums").text, file, error);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

static const Sum *find_sum(const Sum *sorted, size_t count, const Digest *key) {
    return count ? bsearch(key, sorted, count, sizeof(Sum), digest_compare) : NULL;
}

Status sums_open(Sums *sums, const Cache *cache, Error *error) {
    if (sums->opened) {
        return STATUS_OK;
    }
    SCOPED(Buffer) boot = {0};
    if (file_read("/proc/sys/kernel/random/boot_id", &boot, error) == STATUS_OK) {
        sums->boot = digest_of(buffer_bytes(&boot));
    } else {
        sums->distrusts_stamps = true;
    }
    TRY(map_sums(cache, &sums->file, error));
    sums->opened = true;
    return STATUS_OK;
}

void Sums_release(Sums *sums) {
    MappedFile_release(&sums->file);
    Arena_release(&sums->arena);
    *sums = (Sums){0};
}

static uint64_t sum_of(const MappedFile *tensor) {
    return XXH3_64bits(tensor->bytes.data, tensor->bytes.size);
}

// 0 for a tensor that was read.
static uint64_t stamp_of(const Sums *sums, const Digest *key, uint64_t sum,
                         const MappedFile *tensor) {
    struct {
        Digest key, boot;
        uint64_t sum, bytes;
        int64_t changed_nanoseconds;
    } facts = {*key, sums->boot, sum, tensor->bytes.size, tensor->changed_nanoseconds};
    return tensor->mapped ? XXH3_64bits(&facts, sizeof facts) : 0;
}

SumVerdict sums_check(Sums *sums, const Digest *key, const MappedFile *tensor) {
    Bytes file = sums->file.bytes;
    const Sum *known = find_sum((const Sum *)file.data, file.size / sizeof(Sum), key);
    if (!known) {
        return SUM_UNKNOWN;
    }
    uint64_t stamp = stamp_of(sums, key, known->sum, tensor);
    if (stamp && stamp == known->stamp && !sums->distrusts_stamps) {
        return SUM_MATCHES;
    }
    bool matches = sum_of(tensor) == known->sum;
    // Damage that left the file's time alone must take its stamp away.
    if (stamp && matches != (stamp == known->stamp)) {
        PUSH(&sums->arena, &sums->news, (Sum){*key, known->sum, matches ? stamp : 0});
    }
    return matches ? SUM_MATCHES : SUM_DIFFERS;
}

void sums_add(Sums *sums, const Digest *key, const MappedFile *tensor) {
    uint64_t sum = sum_of(tensor);
    PUSH(&sums->arena, &sums->news, (Sum){*key, sum, stamp_of(sums, key, sum, tensor)});
    sums->added = true;
}

// Later sums take the place of earlier ones. `merged` has a place for each of the objects.
static void merge(const DigestList *objects, const Sum *sums, size_t count, const Sum **merged) {
    for (size_t i = 0; objects->items && i < count; i++) {
        const Digest *object = bsearch(&sums[i].key, objects->items, (size_t)objects->count,
                                       sizeof(Digest), digest_compare);
        if (object) {
            merged[object - objects->items] = &sums[i];
        }
    }
}

static Status write_merged(const Sums *sums, const Cache *cache, Error *error) {
    SCOPED(Arena) arena = {0};
    SCOPED(MappedFile) current = {0};
    TRY(map_sums(cache, &current, error));
    DigestList objects = {0};
    CacheNames names = cache_list(cache, CACHE_OBJECTS, &arena);
    FOR_EACH (name, names) {
        Digest key;
        if (digest_parse(*name, &key)) {
            PUSH(&arena, &objects, key);
        }
    }
    digest_list_sort(&objects);
    const Sum **merged = NEW_ARRAY(&arena, const Sum *, objects.count);
    merge(&objects, (const Sum *)current.bytes.data, current.bytes.size / sizeof(Sum), merged);
    merge(&objects, sums->news.items, (size_t)sums->news.count, merged);
    SCOPED(Buffer) contents = {0};
    for (int i = 0; i < objects.count; i++) {
        buffer_append(&contents, merged[i], merged[i] ? sizeof(Sum) : 0);
    }
    TRY(buffer_status(&contents, error));
    return file_replace(cache_path(cache, CACHE_TOP, "sums").text, buffer_bytes(&contents), 0666,
                        error);
}

Status sums_save(Sums *sums, const Cache *cache, Error *error) {
    Status status = sums->news.count ? write_merged(sums, cache, error) : STATUS_OK;
    status = sums->added ? status : STATUS_OK;
    sums->news.count = 0;
    sums->added = false;
    return status;
}

void sums_offer(Sums *sums, const Cache *cache) {
    SCOPED(FileLock) lock = {0};
    struct stat folder;
    Error ignored;
    // The cache's owner might not be able to read a file that another user wrote.
    if (sums->news.count && stat(cache->folder, &folder) == 0 && folder.st_uid == geteuid() &&
        file_lock(cache_path(cache, CACHE_TOP, "lock").text, LOCK_ALONE_IF_FREE, &lock, &ignored) ==
            STATUS_OK) {
        sums_save(sums, cache, &ignored);
    }
}
