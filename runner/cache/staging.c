#include "runner/cache/staging.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/stopwatch.h"
#include "runner/cache/headroom.h"

#define CLAIM "claim"

static Cache cache_of_pull(const Cache *cache, const char *name) {
    Cache of_pull = *cache;
    snprintf(of_pull.pull, sizeof of_pull.pull, "%s", name);
    return of_pull;
}

// Folders come and go only under the cache's lock, so the claim that this locks is the current one.
static Status try_to_begin(Staging *staging, Error *error) {
    const Cache *cache = &staging->cache;
    SCOPED(FileLock) lock = {0};
    Cache whole = cache_of_pull(cache, "");
    TRY(cache_lock(&whole, &lock, error));
    Status status = STATUS_OK;
    do {
        status = file_make_shared_folder(cache_path(&whole, CACHE_STAGED, cache->pull).text, error);
    } while (headroom_spend(cache, status));
    TRY(status);
    return file_lock(cache_path(cache, CACHE_STAGED, CLAIM).text, LOCK_ALONE_IF_FREE,
                     &staging->lock, error);
}

Status staging_begin(const Cache *cache, const char *name, double wait_seconds,
                     const Interruption *interruption, Staging *staging, Error *error) {
    Digest digest = digest_of(bytes_of_text(name));
    staging->cache = cache_of_pull(cache, digest_text(&digest).text);
    double deadline = stopwatch_seconds() + wait_seconds;
    for (;;) {
        Status status = try_to_begin(staging, error);
        if (status != STATUS_CONFLICT || stopwatch_seconds() >= deadline) {
            return status;
        }
        TRY(interruption_check(interruption, error));
        usleep((useconds_t)(INTERRUPTION_POLL_SECONDS * 1e6));
    }
}

Status staging_claim(const Staging *staging, const DigestList *sorted, Error *error) {
    const Cache *cache = &staging->cache;
    SCOPED(Arena) arena = {0};
    CacheNames staged = cache_list(cache, CACHE_STAGED, &arena);
    FOR_EACH (name, staged) {
        Digest key;
        Path path = cache_path(cache, CACHE_STAGED, *name);
        // What root's pull left may be closed to this user.
        if (digest_parse(*name, &key) &&
            (!digest_list_has(sorted, &key) || access(path.text, W_OK) != 0)) {
            unlink(path.text);
        }
    }
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(cache, &lock, error));
    // In place, since the file is also the lock. A claim that a crash tears only protects less.
    Bytes contents = {(const uint8_t *)sorted->items, (size_t)sorted->count * sizeof(Digest)};
    return file_write(cache_path(cache, CACHE_STAGED, CLAIM).text, &contents, 1, error);
}

void staging_end(Staging *staging) {
    file_remove_tree(cache_path(&staging->cache, CACHE_STAGED, "").text);
    Staging_release(staging);
}

void Staging_release(Staging *staging) {
    FileLock_release(&staging->lock);
}

Stagings staging_list(const Cache *cache, Arena *arena) {
    Cache whole = cache_of_pull(cache, "");
    Stagings stagings = {0};
    if (cache->pull[0]) {
        PUSH(arena, &stagings, *cache);
    }
    CacheNames names = cache_list(&whole, CACHE_STAGED, arena);
    FOR_EACH (name, names) {
        if (strcmp(*name, cache->pull) != 0) {
            PUSH(arena, &stagings, cache_of_pull(cache, *name));
        }
    }
    return stagings;
}

// Chunks arrive in any order, so a staged file may have holes.
static int64_t occupied_bytes(const Path *path) {
    struct stat facts;
    return stat(path->text, &facts) == 0 && S_ISREG(facts.st_mode) ? facts.st_blocks * 512 : 0;
}

int64_t staging_room_for(const Staging *staging, const Digest *key, int64_t bytes) {
    enum { BLOCK_BYTES = 4096 };
    Path path = cache_digest_path(&staging->cache, CACHE_STAGED, key);
    return larger(round_up(bytes, BLOCK_BYTES) - occupied_bytes(&path), 0);
}

Status staging_take_back(const Staging *staging, const Digest *key, int64_t bytes, Error *error) {
    Path object = cache_digest_path(&staging->cache, CACHE_OBJECTS, key);
    Path staged = cache_digest_path(&staging->cache, CACHE_STAGED, key);
    // Another pull may have taken it first.
    if ((rename(object.text, staged.text) != 0 || truncate(staged.text, bytes) != 0) &&
        errno != ENOENT) {
        return error_from_errno(error, "cannot repair %s", object.text);
    }
    return STATUS_OK;
}

static bool stays(const Path *claim, double cut_off_before) {
    struct stat facts;
    if (stat(claim->text, &facts) != 0) {
        return false;
    }
    SCOPED(FileLock) lock = {0};
    Error ignored;
    return (facts.st_size > 0 && (double)facts.st_mtim.tv_sec >= cut_off_before) ||
           file_lock(claim->text, LOCK_ALONE_IF_FREE, &lock, &ignored) != STATUS_OK;
}

static Status read_claim(const Path *claim, Arena *arena, DigestList *claimed, Error *error) {
    SCOPED(Buffer) contents = {0};
    TRY(file_read(claim->text, &contents, error));
    for (size_t i = 0; i < contents.size / sizeof(Digest); i++) {
        PUSH(arena, claimed, ((const Digest *)contents.data)[i]);
    }
    return STATUS_OK;
}

Status staging_sweep(const Cache *cache, Arena *arena, StagingSweep *sweep, Error *error) {
    Cache whole = cache_of_pull(cache, "");
    CacheNames pulls = cache_list(&whole, CACHE_STAGED, arena);
    FOR_EACH (pull, pulls) {
        Cache of_pull = cache_of_pull(cache, *pull);
        Path folder = cache_path(&whole, CACHE_STAGED, *pull);
        int64_t bytes = occupied_bytes(&folder);
        CacheNames files = cache_list(&of_pull, CACHE_STAGED, arena);
        FOR_EACH (file, files) {
            Path path = cache_path(&of_pull, CACHE_STAGED, *file);
            bytes += occupied_bytes(&path);
        }
        Path claim = cache_path(&of_pull, CACHE_STAGED, CLAIM);
        if (stays(&claim, sweep->cut_off_before)) {
            sweep->kept_bytes += bytes;
            TRY(read_claim(&claim, arena, &sweep->claimed, error));
        } else {
            sweep->freed_bytes += bytes;
            if (!sweep->dry_run) {
                file_remove_tree(folder.text);
            }
        }
    }
    return STATUS_OK;
}
