// A device's cache: plain files under CROFT_HOME/device, laid out as docs/formats.md describes.
// A file appears whole or not at all, so readers wait for no lock and need not write. Whoever
// removes anything, or changes records or keys, holds the lock. Pulls add objects under their
// claims: see runner/cache/staging.h.
#pragma once

#include "base/arena.h"
#include "base/digest.h"
#include "base/file.h"

// Short enough that any path inside it fits a Path.
typedef struct {
    char folder[PATH_MAX - 512];
    char pull[sizeof(DigestText)]; // the folder in CACHE_STAGED that it stands for; or empty
} Cache;

typedef enum {
    CACHE_OBJECTS, // manifests, plans, variants, sources, weights and derived buffers
    CACHE_STAGED,  // for each pull, the objects that it is still writing
    CACHE_HOLDS,   // for each build and target that is complete, the objects that it needs
    CACHE_RECORDS, // the build that each reference stands for
    CACHE_KEYS,    // an empty file for each trusted key
    CACHE_TOP,     // the lock, and the tensors' sums
    // These two are made by what writes to them, since a cache of 0.1.0 on a full disk lacks them.
    CACHE_KNOWN_KEYS, // an empty file for each key that was ever trusted
    CACHE_MOVES,      // the last move that was taken of each farm's references
} CacheArea;

// Touches nothing on disk.
Status cache_open(const char *home, Cache *cache, Error *error);
// The same, for the home of path_of_home.
Status cache_open_at_home(Cache *cache, Error *error);
const char *cache_area_name(CacheArea area);
Path cache_path(const Cache *cache, CacheArea area, const char *name);
Path cache_digest_path(const Cache *cache, CacheArea area, const Digest *digest);
// The names of an area's files, in no order. None if it cannot be read.
typedef LIST(const char *) CacheNames;
CacheNames cache_list(const Cache *cache, CacheArea area, Arena *arena);
// Makes the folders, and waits until no one else is changing them.
Status cache_lock(const Cache *cache, FileLock *lock, Error *error);

// Reads an object into `arena`. STATUS_DAMAGED unless it has the digest that names it.
Status cache_read_blob(const Cache *cache, const Digest *digest, Arena *arena, Bytes *blob,
                       Error *error);
bool cache_has_blob(const Cache *cache, const Digest *digest);
// Fails with STATUS_DAMAGED, and says what to do about it.
Status cache_report_damage(const Path *path, Error *error);
// A tensor is named by what it was made from. These check only its size: see runner/cache/sums.h.
bool cache_has_tensor(const Cache *cache, const Digest *key, int64_t bytes);
Status cache_read_tensor(const Cache *cache, const Digest *key, int64_t bytes, uint8_t *contents,
                         Error *error);
Status cache_map_tensor(const Cache *cache, const Digest *key, int64_t bytes, MappedFile *file,
                        Error *error);

// Writes part of a staged object, and starts it on its way to the disk. Any thread may call it.
Status cache_stage(const Cache *cache, const Digest *key, int64_t offset, Bytes part, Error *error);
// Makes objects of staged ones that are whole. They then survive a power cut.
Status cache_commit(const Cache *cache, const DigestList *keys, Error *error);
