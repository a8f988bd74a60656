// The chunks of weights. Each has a row in weights.db, and its bytes are in that row or in an
// object of S3. No object's name is used twice, so deleting an old one never races with a new
// upload, and each is listed before it is written, so a crash leaves none that collection cannot
// find.
//
// These borrow a connection to weights.db themselves, and hold none while they wait for S3.
#pragma once

#include "artifacts/store.h"

// From now on, new chunks go under this s3:// URL, which outlives the store. It first writes, reads
// and deletes an object there.
Status chunk_store_use_bucket(Store *store, const char *url, Error *error);

// They survive a power cut once this returns.
Status chunk_store_put(Store *store, const PackedBlob *chunks, int count, double now, Error *error);
// As blob_get_packed. A chunk whose object has gone is damaged.
Status chunk_store_get(Store *store, const Digest *digest, Buffer *packed, Error *error);
// As blob_get_slice.
Status chunk_store_get_slice(Store *store, const Digest *digest, BlobSlice slice, Buffer *packed,
                             Error *error);
// The s3:// URL of the chunk's object, in `arena`; NULL if it has none.
const char *chunk_store_find_url(Database *weights, const Digest *digest, Arena *arena);
// Fetches the chunks that are in S3 side by side, each into its buffer. It leaves the buffers of
// the others empty, and of those that are not intact: chunk_store_get says what is wrong with them.
Status chunk_store_fetch_objects(Store *store, const Digest *digests, int count, Buffer *packed,
                                 Error *error);

// Deletes the objects of chunks that were deleted, and of uploads that began before `abandoned` and
// never ended. While objects are held, it leaves them for the next time.
Status chunk_store_sweep(Store *store, double abandoned, Error *error);
// No object is deleted until the lock is released.
Status chunk_store_hold_objects(const Store *store, FileLock *lock, Error *error);
// Moves the bytes of all chunks into the database, and forgets their objects, which stay as they
// are: for a copy of a store.
Status chunk_store_absorb(Store *store, Error *error);
