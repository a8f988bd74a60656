#include "artifacts/chunk_store.h"

#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/reserve.h"

enum { SWEEP_BATCH = 256, ABSORB_BATCH = 8 };

typedef LIST(BucketRequest) BucketRequests;

Status chunk_store_use_bucket(Store *store, const char *url, Error *error) {
    TRY(bucket_check_url(url, error));
    if (buckets_probe(store->buckets, url, error) != STATUS_OK) {
        return error_prefix(error, "cannot keep weights in %s", url);
    }
    store->bucket_url = url;
    return STATUS_OK;
}

static Status put_in_database(Store *store, const PackedBlob *chunks, int count, double now,
                              Error *error) {
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        bytes += (int64_t)chunks[i].packed.size;
    }
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_DURABLE);
    TRY(reserve_check_room(store, bytes, error));
    for (int i = 0; i < count; i++) {
        blob_put(weights, &chunks[i], now);
    }
    return transaction_commit(&transaction, error);
}

static Status announce_objects(Store *store, const BucketRequest *puts, int count, double now,
                               Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_DURABLE);
    for (int i = 0; i < count; i++) {
        EXECUTE(weights, QUERY_OBJECT_ANNOUNCE, puts[i].url, now);
    }
    return transaction_commit(&transaction, error);
}

static Status adopt_objects(Store *store, const PackedBlob *chunks, const BucketRequest *puts,
                            int count, double now, Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_DURABLE);
    for (int i = 0; i < count; i++) {
        const PackedBlob *chunk = &chunks[i];
        size_t plain_bytes = 0;
        TRY(chunk_plain_size(chunk->packed, &plain_bytes, error));
        if (!EXECUTE(weights, QUERY_OBJECT_ADD_CHUNK, &chunk->digest, (int64_t)plain_bytes,
                     (int64_t)chunk->packed.size, blob_checksum(chunk), now)) {
            EXECUTE(weights, QUERY_OBJECT_CONDEMN, puts[i].url);
        } else if (!EXECUTE(weights, QUERY_OBJECT_ADOPT, puts[i].url, &chunk->digest)) {
            TRY(database_status(weights, error));
            return FAIL(error, STATUS_UNREACHABLE, "an upload to S3 took too long: try again");
        }
    }
    return transaction_commit(&transaction, error);
}

Status chunk_store_put(Store *store, const PackedBlob *chunks, int count, double now,
                       Error *error) {
    if (!store->bucket_url) {
        return put_in_database(store, chunks, count, now, error);
    }
    SCOPED(Arena) arena = {0};
    BucketRequest *puts = NEW_ARRAY(&arena, BucketRequest, count);
    for (int i = 0; i < count; i++) {
        const char *url =
            bucket_new_url(&arena, store->bucket_url, digest_text(&chunks[i].digest).text);
        puts[i] = (BucketRequest){BUCKET_PUT, url, chunks[i].packed};
    }
    TRY(announce_objects(store, puts, count, now, error));
    TRY(buckets_perform(store->buckets, puts, count, error));
    return adopt_objects(store, chunks, puts, count, now, error);
}

typedef struct {
    const char *url; // NULL if the chunk has no object
    int64_t checksum;
} ChunkObject;

static ChunkObject find_object(Database *weights, const Digest *digest, Arena *arena) {
    SCOPED(Rows) rows = SELECT(weights, QUERY_OBJECT_OF_CHUNK, digest);
    return rows_next(&rows) ? (ChunkObject){arena_format(arena, "%s", rows_text(&rows, 0)),
                                            rows_integer(&rows, 1)}
                            : (ChunkObject){0};
}

const char *chunk_store_find_url(Database *weights, const Digest *digest, Arena *arena) {
    return find_object(weights, digest, arena).url;
}

// Either finds the chunk's object, or reads the chunk from the database.
static Status look_up(Store *store, const Digest *digest, BlobSlice slice, Arena *arena,
                      ChunkObject *object, Buffer *packed, Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) snapshot = transaction_begin(weights, TRANSACTION_READ);
    *object = find_object(weights, digest, arena);
    if (object->url) {
        return STATUS_OK;
    }
    return slice.bytes ? blob_get_slice(weights, digest, slice, packed, error)
                       : blob_get_packed(weights, digest, packed, error);
}

// The object is forgotten and not condemned: if S3 only hid it, collection must not delete it.
static Status give_up_object(Store *store, const Digest *digest, const char *url, Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_WRITE);
    if (EXECUTE(weights, QUERY_OBJECT_FORGET, url)) {
        EXECUTE(weights, QUERY_BLOB_DELETE, digest);
    }
    TRY(transaction_commit(&transaction, error));
    return FAIL(error, STATUS_DAMAGED, "the blob %s is damaged: its S3 object %s is missing",
                digest_text(digest).text, url);
}

static Status check_object(const ChunkObject *object, const PackedBlob *read, Error *error) {
    return blob_checksum(read) == object->checksum
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED, "the blob %s is damaged, in %s",
                      digest_text(&read->digest).text, object->url);
}

// A slice of no bytes stands for the whole, which is checked.
Status chunk_store_get_slice(Store *store, const Digest *digest, BlobSlice slice, Buffer *packed,
                             Error *error) {
    SCOPED(Arena) arena = {0};
    size_t start = packed->size;
    // An object that has gone is no damage if the chunk was collected meanwhile.
    for (const char *gone = "";;) {
        ChunkObject object;
        TRY(look_up(store, digest, slice, &arena, &object, packed, error));
        if (!object.url) {
            return STATUS_OK;
        }
        if (strcmp(object.url, gone) == 0) {
            return give_up_object(store, digest, gone, error);
        }
        BucketRequest get = {BUCKET_GET, object.url, .received = packed, slice.offset, slice.bytes};
        Status status = buckets_perform(store->buckets, &get, 1, error);
        if (status != STATUS_NOT_FOUND) {
            TRY(status);
            PackedBlob read = {*digest, {buffer_bytes(packed).data + start, packed->size - start}};
            return slice.bytes ? STATUS_OK : check_object(&object, &read, error);
        }
        gone = object.url;
    }
}

Status chunk_store_get(Store *store, const Digest *digest, Buffer *packed, Error *error) {
    return chunk_store_get_slice(store, digest, (BlobSlice){0}, packed, error);
}

Status chunk_store_fetch_objects(Store *store, const Digest *digests, int count, Buffer *packed,
                                 Error *error) {
    SCOPED(Arena) arena = {0};
    ChunkObject *objects = NEW_ARRAY(&arena, ChunkObject, count);
    BucketRequests gets = {0};
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    for (int i = 0; i < count; i++) {
        objects[i] = find_object(weights, &digests[i], &arena);
        if (objects[i].url) {
            PUSH(&arena, &gets,
                 (BucketRequest){BUCKET_GET, objects[i].url, .received = &packed[i]});
        }
    }
    TRY(database_status(weights, error));
    BorrowedDatabase_release(&weights);
    Status status = buckets_perform(store->buckets, gets.items, gets.count, error);
    for (int i = 0; i < count; i++) {
        if (blob_checksum(&(PackedBlob){digests[i], buffer_bytes(&packed[i])}) !=
            objects[i].checksum) {
            buffer_clear(&packed[i]);
        }
    }
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

static Status lock_objects(const Store *store, LockMode mode, FileLock *lock, Error *error) {
    Path path;
    TRY(path_format(&path, error, "%s/objects.lock", store->folder.text));
    return file_lock(path.text, mode, lock, error);
}

Status chunk_store_hold_objects(const Store *store, FileLock *lock, Error *error) {
    return lock_objects(store, LOCK_SHARED, lock, error);
}

static Status list_condemned(Store *store, double abandoned, Arena *arena, BucketRequests *deletes,
                             Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_DURABLE);
    SCOPED(Rows) rows = SELECT(weights, QUERY_OBJECTS_TO_DELETE, abandoned, SWEEP_BATCH);
    while (rows_next(&rows)) {
        PUSH(arena, deletes,
             (BucketRequest){BUCKET_DELETE, arena_format(arena, "%s", rows_text(&rows, 0))});
    }
    return transaction_commit(&transaction, error);
}

static Status forget_objects(Store *store, BucketRequests deletes, Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_WRITE);
    FOR_EACH (request, deletes) {
        EXECUTE(weights, QUERY_OBJECT_FORGET, request->url);
    }
    return transaction_commit(&transaction, error);
}

Status chunk_store_sweep(Store *store, double abandoned, Error *error) {
    for (;;) {
        SCOPED(Arena) arena = {0};
        BucketRequests deletes = {0};
        TRY(list_condemned(store, abandoned, &arena, &deletes, error));
        if (deletes.count == 0) {
            return STATUS_OK;
        }
        SCOPED(FileLock) lock = {0};
        Status status = lock_objects(store, LOCK_ALONE_IF_FREE, &lock, error);
        if (status != STATUS_OK) {
            return status == STATUS_CONFLICT ? STATUS_OK : status;
        }
        TRY(buckets_perform(store->buckets, deletes.items, deletes.count, error));
        TRY(forget_objects(store, deletes, error));
    }
}

typedef struct {
    Digest digests[ABSORB_BATCH];
    ChunkObject objects[ABSORB_BATCH];
    Buffer contents[ABSORB_BATCH];
    BucketRequest gets[ABSORB_BATCH];
    int count;
    Arena arena;
} Absorption;

static void Absorption_release(Absorption *batch) {
    for (int i = 0; i < ABSORB_BATCH; i++) {
        Buffer_release(&batch->contents[i]);
    }
    Arena_release(&batch->arena);
}

static Status absorb_batch(Store *store, Database *weights, Absorption *batch, Error *error) {
    SCOPED(Rows) rows = SELECT(weights, QUERY_OBJECTS_IN_USE, ABSORB_BATCH);
    for (int i = 0; rows_next(&rows); i = ++batch->count) {
        const char *url = arena_format(&batch->arena, "%s", rows_text(&rows, 0));
        batch->objects[i] = (ChunkObject){url, rows_integer(&rows, 1)};
        batch->digests[i] = rows_digest(&rows, 2);
        batch->gets[i] = (BucketRequest){BUCKET_GET, url, .received = &batch->contents[i]};
    }
    TRY(buckets_perform(store->buckets, batch->gets, batch->count, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_DURABLE);
    for (int i = 0; i < batch->count; i++) {
        PackedBlob read = {batch->digests[i], buffer_bytes(&batch->contents[i])};
        TRY(check_object(&batch->objects[i], &read, error));
        EXECUTE(weights, QUERY_OBJECT_ABSORB, &read.digest, read.packed);
        EXECUTE(weights, QUERY_OBJECT_FORGET, batch->objects[i].url);
    }
    EXECUTE(weights, QUERY_OBJECTS_FORGET_LOOSE);
    return transaction_commit(&transaction, error);
}

Status chunk_store_absorb(Store *store, Error *error) {
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    for (;;) {
        SCOPED(Absorption) batch = {0};
        TRY(absorb_batch(store, weights, &batch, error));
        if (batch.count == 0) {
            return STATUS_OK;
        }
    }
}
