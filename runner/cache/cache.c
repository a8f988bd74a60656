#include "runner/cache/cache.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/no_memory.h"

static const char *const AREAS[] = {
    [CACHE_OBJECTS] = "objects",       [CACHE_STAGED] = "staged", [CACHE_HOLDS] = "holds",
    [CACHE_RECORDS] = "records",       [CACHE_KEYS] = "keys",     [CACHE_TOP] = ".",
    [CACHE_KNOWN_KEYS] = "known-keys", [CACHE_MOVES] = "moves",
};

Status cache_open(const char *home, Cache *cache, Error *error) {
    *cache = (Cache){0};
    if (snprintf(cache->folder, sizeof cache->folder, "%s/device", home) >=
        (int)sizeof cache->folder) {
        return FAIL(error, STATUS_INVALID, "the path of CROFT_HOME is too long");
    }
    return STATUS_OK;
}

Status cache_open_at_home(Cache *cache, Error *error) {
    Path home;
    TRY(path_of_home(&home, error));
    return cache_open(home.text, cache, error);
}

const char *cache_area_name(CacheArea area) {
    return AREAS[area];
}

Path cache_path(const Cache *cache, CacheArea area, const char *name) {
    Path path;
    const char *pull = area == CACHE_STAGED ? cache->pull : "";
    snprintf(path.text, sizeof path.text, "%s/%.16s/%.64s%s%.400s", cache->folder, AREAS[area],
             pull, pull[0] ? "/" : "", name);
    return path;
}

Path cache_digest_path(const Cache *cache, CacheArea area, const Digest *digest) {
    return cache_path(cache, area, digest_text(digest).text);
}

typedef DIR *OpenFolder;

static void OpenFolder_release(OpenFolder *folder) {
    if (*folder) {
        closedir(*folder);
    }
}

CacheNames cache_list(const Cache *cache, CacheArea area, Arena *arena) {
    CacheNames names = {0};
    SCOPED(OpenFolder) folder = opendir(cache_path(cache, area, "").text);
    // An empty list would let a sweep take all, and a pull pin any key.
    if (!folder && errno == ENOMEM) {
        no_memory_raise();
    }
    for (const struct dirent *entry = NULL; folder && (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            PUSH(arena, &names, arena_format(arena, "%s", entry->d_name));
        }
    }
    return names;
}

Status cache_lock(const Cache *cache, FileLock *lock, Error *error) {
    for (size_t area = 0; area <= CACHE_TOP; area++) {
        TRY(file_make_folders(cache_path(cache, (CacheArea)area, "").text, error));
    }
    return file_lock(cache_path(cache, CACHE_TOP, "lock").text, LOCK_ALONE, lock, error);
}

Status cache_report_damage(const Path *path, Error *error) {
    return FAIL(error, STATUS_DAMAGED, "%s is damaged: pull the build again", path->text);
}

Status cache_read_blob(const Cache *cache, const Digest *digest, Arena *arena, Bytes *blob,
                       Error *error) {
    Path path = cache_digest_path(cache, CACHE_OBJECTS, digest);
    SCOPED(Buffer) contents = {0};
    TRY(file_read(path.text, &contents, error));
    Digest found = digest_of(buffer_bytes(&contents));
    if (!digest_equal(&found, digest)) {
        return cache_report_damage(&path, error);
    }
    *blob = buffer_keep(&contents, arena);
    return STATUS_OK;
}

bool cache_has_blob(const Cache *cache, const Digest *digest) {
    SCOPED(Arena) arena = {0};
    Bytes blob;
    Error ignored;
    return cache_read_blob(cache, digest, &arena, &blob, &ignored) == STATUS_OK;
}

bool cache_has_tensor(const Cache *cache, const Digest *key, int64_t bytes) {
    struct stat facts;
    return stat(cache_digest_path(cache, CACHE_OBJECTS, key).text, &facts) == 0 &&
           facts.st_size == bytes;
}

Status cache_read_tensor(const Cache *cache, const Digest *key, int64_t bytes, uint8_t *contents,
                         Error *error) {
    Path path = cache_digest_path(cache, CACHE_OBJECTS, key);
    SCOPED(Buffer) read = {0};
    TRY(file_read(path.text, &read, error));
    if (read.size != (size_t)bytes) {
        return cache_report_damage(&path, error);
    }
    memcpy(contents, buffer_text(&read), read.size);
    return STATUS_OK;
}

Status cache_map_tensor(const Cache *cache, const Digest *key, int64_t bytes, MappedFile *file,
                        Error *error) {
    Path path = cache_digest_path(cache, CACHE_OBJECTS, key);
    TRY(file_map(path.text, file, error));
    return file->bytes.size == (size_t)bytes ? STATUS_OK : cache_report_damage(&path, error);
}

Status cache_stage(const Cache *cache, const Digest *key, int64_t offset, Bytes part,
                   Error *error) {
    return file_write_part(cache_digest_path(cache, CACHE_STAGED, key).text, offset, part, error);
}

Status cache_commit(const Cache *cache, const DigestList *keys, Error *error) {
    // Syncing all before renaming any lets one commit of the file system's journal serve them all.
    FOR_EACH (key, *keys) {
        TRY(file_sync(cache_digest_path(cache, CACHE_STAGED, key).text, error));
    }
    FOR_EACH (key, *keys) {
        Path path = cache_digest_path(cache, CACHE_OBJECTS, key);
        if (rename(cache_digest_path(cache, CACHE_STAGED, key).text, path.text) != 0) {
            return error_from_errno(error, "cannot write %s", path.text);
        }
    }
    return keys->count ? file_sync(cache_path(cache, CACHE_OBJECTS, "").text, error) : STATUS_OK;
}
