// The routes that upload chunks and download blobs.
#include "artifacts/chunk.h"
#include "artifacts/chunk_store.h"
#include "coordinator/blob_stream.h"

// The most that one upload may unpack to.
enum { UPLOAD_PLAIN_LIMIT_BYTES = 4 * CHUNK_BYTES };

// S3 looks at the time only as a download begins.
enum { SIGNED_URL_SECONDS = 300 };

typedef enum { FOR_BLOB, FOR_BATCH } Reading;

// `digest` is that of the blob, or of the batch's manifest.
static Status check_access(const Request *request, Reading reading, const Digest *digest,
                           Error *error) {
    const Identity *identity = &request->identity;
    if (!access_is_limited(identity)) {
        return STATUS_OK;
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->store->index, &index, error));
    bool allowed = reading == FOR_BATCH ? access_has_manifest(index, identity, digest)
                                        : access_has_code(index, identity, digest) ||
                                              access_has_chunk(index, identity, digest);
    TRY(database_status(index, error));
    return allowed ? STATUS_OK
                   : FAIL(error, STATUS_FORBIDDEN, "no build of %s has the %s %s", identity->prefix,
                          reading == FOR_BATCH ? "manifest" : "blob", digest_text(digest).text);
}

// For a cache, which asks before it serves what it holds.
static Status handle_may_read(Request *request, Error *error) {
    Digest digest;
    TRY(digest_read(request->operand, &digest, error));
    const char *kind = request_query(request, "batch");
    return check_access(request, kind && kind[0] ? FOR_BATCH : FOR_BLOB, &digest, error);
}

static Status handle_get_blob(Request *request, Error *error) {
    Digest digest;
    TRY(digest_read(request->operand, &digest, error));
    TRY(check_access(request, FOR_BLOB, &digest, error));
    return reply_with_blob(request, &digest, error);
}

static Status read_batch(const Request *request, Arena *arena, Batch *named, Error *error) {
    Digest digest;
    TRY(batch_read_manifest(request->operand, &digest, error));
    TRY(check_access(request, FOR_BATCH, &digest, error));
    SCOPED(BorrowedDatabase) index = NULL;
    SCOPED(Buffer) manifest = {0};
    TRY(database_borrow(request->store->index, &index, error));
    if (blob_get(index, &digest, &manifest, error) != STATUS_OK) {
        return error_prefix(error, "cannot read the build's manifest");
    }
    BorrowedDatabase_release(&index);
    Batch all;
    TRY(batch_of_manifest(arena, buffer_bytes(&manifest), &all, error));
    return batch_read_name(arena, request->operand, &all, named, error);
}

static Status handle_get_batch(Request *request, Error *error) {
    SCOPED(Arena) scratch = {0};
    Batch named = {0};
    TRY(read_batch(request, &scratch, &named, error));
    return reply_with_batch(request, &named, error);
}

static Status handle_locations(Request *request, Error *error) {
    Arena *arena = &request->arena;
    Batch named = {0};
    TRY(read_batch(request, arena, &named, error));
    if (named.blobs.count > BATCH_URL_LIMIT) {
        return FAIL(error, STATUS_TOO_LARGE, "one request can ask for at most %d URLs",
                    BATCH_URL_LIMIT);
    }
    json_t *urls = json_array();
    request->reply.json = json_pack("{s:o, s:i}", "urls", urls, "seconds", SIGNED_URL_SECONDS);
    http_add_reply_header(request->exchange, "Cache-Control", "no-store");
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(request->store->weights, &weights, error));
    FOR_EACH (blob, named.blobs) {
        const char *url = request->coordinator->options.signs_urls && blob->chunk_bytes
                              ? chunk_store_find_url(weights, &blob->digest, arena)
                              : NULL;
        TRY(url ? bucket_sign_url(arena, url, request->now, SIGNED_URL_SECONDS, &url, error)
                : STATUS_OK);
        json_array_append_new(urls, url ? json_of_text(url) : json_null());
    }
    return database_status(weights, error);
}

static Status handle_missing_chunks(Request *request, Error *error) {
    TRY(json_read(request->body.json, "the request", error, "{s:[]}", "chunks"));
    json_t *chunks = json_object_get(request->body.json, "chunks");
    json_t *missing = json_array();
    request->reply.json = json_pack("{s:o}", "missing", missing);
    const Identity *identity = &request->identity;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->store->index, &index, error));
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(request->store->weights, &weights, error));
    SCOPED(Transaction) transaction = transaction_begin(weights, TRANSACTION_READ);
    for (size_t i = 0; i < json_array_size(chunks); i++) {
        Digest digest;
        TRY(json_read_digest(json_array_get(chunks, i), &digest, error));
        BlobSizes sizes;
        if (!access_has_chunk(index, identity, &digest) || !blob_find(weights, &digest, &sizes)) {
            json_array_append_new(missing, json_integer((json_int_t)i));
        }
    }
    TRY(database_status(index, error));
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
    TRY(chunk_store_put(store, blobs, count, request->now, error));
    return access_note_chunks(store, &request->identity, blobs, count, request->now, error);
}

const Route BLOBS_ROUTES[] = {
    {"GET", "/v1/blobs/{digest}", handle_get_blob, SCOPE_READ, 0, ROUTE_BULK, .filters = true},
    {"GET", "/v1/blobs/batch/{batch}", handle_get_batch, SCOPE_READ, 0, ROUTE_BULK,
     .filters = true},
    {"GET", "/v1/locations/{batch}", handle_locations, SCOPE_READ, 0, ROUTE_BORROWS_ITSELF,
     .filters = true},
    {"GET", "/v1/may-read/{digest}", handle_may_read, SCOPE_READ, 0, ROUTE_BORROWS_ITSELF,
     .filters = true},
    {"POST", "/v1/chunks/missing", handle_missing_chunks, SCOPE_SUBMIT, SMALL_BODY,
     ROUTE_BORROWS_ITSELF, .filters = true},
    {"POST", "/v1/chunks", handle_put_chunks, SCOPE_SUBMIT, MEDIUM_BODY, ROUTE_BULK,
     .filters = true},
    {0},
};
