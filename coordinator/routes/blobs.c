// Chunks on their way in, and any blob on its way out.
#include "artifacts/chunk.h"
#include "artifacts/chunk_store.h"
#include "coordinator/repair.h"
#include "coordinator/request.h"

// The most that one upload may unpack to.
enum { UPLOAD_PLAIN_LIMIT_BYTES = 4 * CHUNK_BYTES };

static Status find_blob(DatabasePool *pool, const Digest *digest, BlobSizes *sizes, Error *error) {
    SCOPED(BorrowedDatabase) database = NULL;
    TRY(database_borrow(pool, &database, error));
    return database_outcome(
        database, blob_find(database, digest, sizes) ? STATUS_OK : STATUS_NOT_FOUND, error);
}

static Status read_blob(Request *request, DatabasePool *pool, const Digest *digest, Error *error) {
    BlobSizes sizes;
    TRY(find_blob(pool, digest, &sizes, error));
    TRY(request_reserve(request, sizes.packed_bytes, error));
    return repair_read_blob(request->coordinator, pool, digest, &request->raw, error);
}

static Status handle_get_blob(Request *request, Error *error) {
    Digest digest;
    TRY(digest_read(request->operand, &digest, error));
    const Store *store = request->store;
    Status status = read_blob(request, store->index, &digest, error);
    if (status == STATUS_NOT_FOUND) {
        status = read_blob(request, store->weights, &digest, error);
    }
    if (status != STATUS_NOT_FOUND && status != STATUS_DAMAGED) {
        request->raw_type = "application/octet-stream";
        return status;
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store->index, &index, error));
    bool repairing = false;
    TRY(repair_start(request->coordinator, index, &digest, &repairing, error));
    if (repairing) {
        return FAIL(error, STATUS_UNREACHABLE, "the blob %s was damaged, and is being made again",
                    request->operand);
    }
    return FAIL(error, status, "the blob %s is %s: submitting its model again restores it",
                request->operand, status == STATUS_DAMAGED ? "damaged" : "not on the farm");
}

static Status handle_missing_chunks(Request *request, Error *error) {
    TRY(json_read(request->body.json, "the request", error, "{s:[]}", "chunks"));
    json_t *chunks = json_object_get(request->body.json, "chunks");
    json_t *missing = json_array();
    request->reply.json = json_pack("{s:o}", "missing", missing);
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(request->store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_READ);
    for (size_t i = 0; i < json_array_size(chunks); i++) {
        Digest digest;
        TRY(json_read_digest(json_array_get(chunks, i), &digest, error));
        BlobSizes sizes;
        if (!blob_find(weights, &digest, &sizes)) {
            json_array_append_new(missing, json_integer((json_int_t)i));
        }
    }
    return database_status(weights, error);
}

static Status check_chunks(const Message *body, PackedBlob *blobs, Error *error) {
    json_t *digests = json_object_get(body->json, "chunks");
    if (!json_is_array(digests) || json_array_size(digests) != (size_t)body->attachments.count) {
        return FAIL(error, STATUS_INVALID, "each chunk needs a digest and an attachment");
    }
    SCOPED(Buffer) plain = {0};
    size_t total = 0;
    for (int i = 0; i < body->attachments.count; i++) {
        blobs[i].packed = body->attachments.items[i];
        TRY(json_read_digest(json_array_get(digests, (size_t)i), &blobs[i].digest, error));
        size_t size = 0;
        TRY(chunk_plain_size(blobs[i].packed, &size, error));
        total += size;
        if (size > CHUNK_BYTES || total > UPLOAD_PLAIN_LIMIT_BYTES ||
            blobs[i].packed.size > size + (size / 64) + 1024) {
            return FAIL(error, STATUS_TOO_LARGE, "a chunk holds at most %d bytes, and an upload %d",
                        CHUNK_BYTES, UPLOAD_PLAIN_LIMIT_BYTES);
        }
        buffer_clear(&plain);
        TRY(chunk_unpack(blobs[i].packed, &blobs[i].digest, &plain, error));
    }
    return STATUS_OK;
}

static Status handle_put_chunks(Request *request, Error *error) {
    int count = request->body.attachments.count;
    PackedBlob *blobs = NEW_ARRAY(&request->arena, PackedBlob, count);
    Store *store = request->store;
    // Holding a connection bounds how many requests have a chunk unpacked at once.
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->weights, &weights, error));
    TRY(check_chunks(&request->body, blobs, error));
    BorrowedDatabase_release(&weights);
    return chunk_store_put(store, blobs, count, request->now, error);
}

const Route BLOBS_ROUTES[] = {
    {"GET", "/v1/blobs/{digest}", handle_get_blob, SCOPE_READ, 0, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/chunks/missing", handle_missing_chunks, SCOPE_SUBMIT, SMALL_BODY,
     ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/chunks", handle_put_chunks, SCOPE_SUBMIT, MEDIUM_BODY, ROUTE_BORROWS_ITSELF},
    {0},
};
