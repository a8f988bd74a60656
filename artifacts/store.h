// A farm's state on disk, in the folder "farm" of a home. Weights have a database of their own,
// with large pages, so that small writes to the index do not wait behind them.
#pragma once

#include "artifacts/bucket.h"
#include "artifacts/database.h"
#include "artifacts/target.h"
#include "base/arena.h"
#include "base/file.h"

#define STORE_FOLDER "farm"
#define STORE_INDEX "index.db"
#define STORE_WEIGHTS "weights.db"
#define STORE_SIGNING_KEY "signing.key"

// Start it as {0}. Any thread may use it. One that needs both databases borrows the index first.
typedef struct {
    Path folder;
    DatabasePool *index;
    DatabasePool *weights;
    Buckets *buckets;
    const char *bucket_url; // where new chunks go; NULL for weights.db
    // Set before it is opened. Its databases stay in the format that they have, so only queries
    // that every format answers will do.
    bool skips_migrations;
} Store;

bool store_exists(const char *home);
// Makes the folder if need be. Each database is made when it is first borrowed. A folder on a
// network file system is refused.
Status store_open(Store *store, const char *home, Error *error);
// For a folder that is there, on any file system, as a copy that only this process uses may be.
Status store_open_folder(Store *store, const char *folder, Error *error);
void Store_release(Store *store);
// Whether the index has the table `farm`, which format 1 lacks.
bool store_has_farm_table(Database *index);

// A blob as it is kept. What puts one has checked that `packed` unpacks to `digest`.
typedef struct {
    Digest digest;
    Bytes packed;
} PackedBlob;

// Finds damage without unpacking.
int64_t blob_checksum(const PackedBlob *blob);

// These serve either database, but chunks are put and read through artifacts/chunk_store.h. The
// writes go inside a transaction.
void blob_put(Database *database, const PackedBlob *blob, double now);
// Packs the bytes and puts them.
Status blob_put_plain(Database *database, Bytes plain, double now, Digest *digest, Error *error);

typedef struct {
    int64_t plain_bytes;
    int64_t packed_bytes;
} BlobSizes;

bool blob_find(Database *database, const Digest *digest, BlobSizes *sizes);
// Both append. STATUS_NOT_FOUND if there is no such blob, and STATUS_DAMAGED if it has changed
// since it was put.
Status blob_get_packed(Database *database, const Digest *digest, Buffer *packed, Error *error);
Status blob_get(Database *database, const Digest *digest, Buffer *plain, Error *error);
// The same, into an arena.
Status blob_keep(Database *database, const Digest *digest, Arena *arena, Bytes *bytes,
                 Error *error);

typedef struct {
    int64_t offset, bytes;
} BlobSlice;

// Appends part of the packed form, which it cannot check.
Status blob_get_slice(Database *database, const Digest *digest, BlobSlice slice, Buffer *packed,
                      Error *error);
// Deletes a damaged blob, so that it will be uploaded or compiled again. It is a transaction.
Status blob_discard(Database *database, const Digest *digest, Error *error);

// A function that was compiled for a target.
typedef struct {
    Bytes plan;
    Bytes *variants;
    int variant_count;
    Target demands;
} StoredFunction;

// Reads one from the cache, into `arena`. STATUS_NOT_FOUND if any part is missing or was damaged.
Status store_read_function(Store *store, const Digest *recipe, const Target *target,
                           const Digest *compiler, Arena *arena, StoredFunction *function,
                           Error *error);
