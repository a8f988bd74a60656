#include "coordinator/blob_stream.h"

#include "artifacts/chunk_store.h"
#include "base/integer.h"
#include "coordinator/repair.h"

enum { SEGMENT_BLOBS = 256 }; // the most that are read at once

typedef struct {
    Digest digest;
    bool is_chunk;
    int64_t start; // in the stream
    int64_t packed_bytes;
} Part;

typedef struct {
    Coordinator *coordinator;
    Store *store;
    int64_t prefix_bytes; // of the size before each blob
    Part *parts;
    int count;
    const Part *current; // that a failure is about
} BlobStream;

static DatabasePool *pool_of(const BlobStream *stream, const Part *part) {
    return part->is_chunk ? stream->store->weights : stream->store->index;
}

static Status find_sizes(BlobStream *stream, bool of_chunks, Error *error) {
    SCOPED(BorrowedDatabase) database = NULL;
    for (Part *part = stream->parts; part < stream->parts + stream->count; part++) {
        BlobSizes sizes;
        if (part->is_chunk != of_chunks) {
            continue;
        }
        stream->current = part;
        TRY(database ? STATUS_OK : database_borrow(pool_of(stream, part), &database, error));
        if (!blob_find(database, &part->digest, &sizes)) {
            return database_outcome(database, STATUS_NOT_FOUND, error);
        }
        part->packed_bytes = sizes.packed_bytes;
    }
    return STATUS_OK;
}

static const Part *find_part(const BlobStream *stream, int64_t offset) {
    int low = 0;
    for (int high = stream->count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(stream->parts[middle].start <= offset ? &low : &high) = middle;
    }
    return &stream->parts[low];
}

// Chunks that are in S3, which are fetched side by side.
typedef struct {
    Buffer packed[SEGMENT_BLOBS];
} Fetched;

static void Fetched_release(Fetched *fetched) {
    for (int i = 0; i < SEGMENT_BLOBS; i++) {
        Buffer_release(&fetched->packed[i]);
    }
}

static Status fetch_ahead(const BlobStream *stream, const Part *first, int count, Fetched *fetched,
                          Error *error) {
    Digest digests[SEGMENT_BLOBS];
    for (int i = 0; i < count; i++) {
        digests[i] = first[i].digest;
    }
    return count > 1 && first[count - 1].is_chunk
               ? chunk_store_fetch_objects(stream->store, digests, count, fetched->packed, error)
               : STATUS_OK;
}

// Appends whole blobs, each checked, but for the `skipped` bytes of the first one's size.
static Status read_whole(BlobStream *stream, const Part *first, int count, int64_t skipped,
                         Buffer *segment, Error *error) {
    SCOPED(Fetched) fetched = {0};
    TRY(fetch_ahead(stream, first, count, &fetched, error));
    for (int i = 0; i < count; i++, skipped = 0) {
        const Part *part = stream->current = &first[i];
        uint32_t size = (uint32_t)part->packed_bytes;
        buffer_append(segment, (uint8_t *)&size + skipped,
                      (size_t)(stream->prefix_bytes - skipped));
        size_t start = segment->size;
        buffer_append(segment, fetched.packed[i].data, fetched.packed[i].size);
        if (fetched.packed[i].size == 0) {
            TRY(repair_read_blob(stream->coordinator, pool_of(stream, part), &part->digest, segment,
                                 error));
        }
        TRY(buffer_status(segment, error));
        if (segment->size - start != size) {
            return FAIL(error, STATUS_UNREACHABLE,
                        "the blob %s was replaced during the download: try again",
                        digest_text(&part->digest).text);
        }
    }
    return STATUS_OK;
}

// The blob was checked when its start was read.
static Status read_slice(const BlobStream *stream, const Part *part, BlobSlice slice,
                         Buffer *segment, Error *error) {
    if (part->is_chunk) {
        return chunk_store_get_slice(stream->store, &part->digest, slice, segment, error);
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(stream->store->index, &index, error));
    return blob_get_slice(index, &part->digest, slice, segment, error);
}

static Status read_stream(void *context, int64_t offset, int64_t wanted, Buffer *segment,
                          Error *error) {
    BlobStream *stream = context;
    const Part *part = stream->current = find_part(stream, offset);
    int64_t inside = offset - part->start - stream->prefix_bytes;
    if (inside > 0) {
        BlobSlice slice = {inside, smaller(wanted, part->packed_bytes - inside)};
        return read_slice(stream, part, slice, segment, error);
    }
    // As many as fit, so that none is read in vain.
    int count = 1;
    while (count < SEGMENT_BLOBS && part + count < stream->parts + stream->count &&
           part[count].start + stream->prefix_bytes + part[count].packed_bytes <= offset + wanted) {
        count++;
    }
    return read_whole(stream, part, count, offset - part->start, segment, error);
}

static Status begin_stream(Request *request, BlobStream *stream, Error *error) {
    int64_t bytes = 0;
    SCOPED(Buffer) sizes = {0};
    for (Part *part = stream->parts; part < stream->parts + stream->count; part++) {
        part->start = bytes;
        bytes += stream->prefix_bytes + part->packed_bytes;
        buffer_append(&sizes, &part->packed_bytes, sizeof part->packed_bytes);
    }
    TRY(buffer_status(&sizes, error));
    // The path fixes the plain bytes. A blob that is stored anew may be packed in another way.
    Digest tag = digest_of(buffer_bytes(&sizes));
    request->streams = true;
    return http_reply_with_stream(request->exchange, "application/octet-stream",
                                  &(HttpStream){bytes, digest_text(&tag).text, read_stream, stream},
                                  error);
}

// `status` is that of finding the sizes.
static Status reply(Request *request, BlobStream *stream, Status status, Error *error) {
    status = status == STATUS_OK ? begin_stream(request, stream, error) : status;
    if (status != STATUS_NOT_FOUND && status != STATUS_DAMAGED) {
        return status;
    }
    const Digest *digest = &stream->current->digest;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(stream->store->index, &index, error));
    bool repairing = false;
    TRY(repair_start(request->coordinator, index, digest, &repairing, error));
    if (repairing) {
        return FAIL(
            error, STATUS_UNREACHABLE,
            "the blob %s was damaged, and the farm is compiling it again: try again shortly",
            digest_text(digest).text);
    }
    return FAIL(error, status, "the blob %s is %s: submit its model again to restore it",
                digest_text(digest).text, status == STATUS_DAMAGED ? "damaged" : "not on the farm");
}

static BlobStream *new_stream(Request *request, int count, int64_t prefix_bytes) {
    BlobStream *stream = NEW(&request->arena, BlobStream);
    *stream = (BlobStream){request->coordinator, request->store, prefix_bytes,
                           NEW_ARRAY(&request->arena, Part, count), count};
    return stream;
}

Status reply_with_blob(Request *request, const Digest *digest, Error *error) {
    BlobStream *stream = new_stream(request, 1, 0);
    stream->parts[0].digest = *digest;
    Status status = find_sizes(stream, false, error);
    if (status == STATUS_NOT_FOUND) {
        stream->parts[0].is_chunk = true;
        status = find_sizes(stream, true, error);
    }
    return reply(request, stream, status, error);
}

Status reply_with_batch(Request *request, const Batch *batch, Error *error) {
    BlobStream *stream = new_stream(request, batch->blobs.count, sizeof(uint32_t));
    for (int i = 0; i < stream->count; i++) {
        stream->parts[i] =
            (Part){batch->blobs.items[i].digest, batch->blobs.items[i].chunk_bytes > 0};
    }
    Status status = find_sizes(stream, false, error);
    return reply(request, stream, status == STATUS_OK ? find_sizes(stream, true, error) : status,
                 error);
}
