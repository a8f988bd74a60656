#include "artifacts/batch_reader.h"

#include <string.h>

#include "artifacts/chunk.h"
#include "base/integer.h"
#include "base/stopwatch.h"

// The farm stands in for S3, so S3 is not waited for long.
enum { BUCKET_PATIENCE_SECONDS = 1, BUCKET_SILENCE_SECONDS = 15 };

void BatchReader_release(BatchReader *reader) {
    Json_release(&reader->urls);
    OpenWeb_release(&reader->web);
    Buffer_release(&reader->object);
}

// As many of the next blobs as one request can name, and at most `count`.
static Batch next_blobs(const BatchReader *reader, int count) {
    Batch rest = reader->rest;
    rest.blobs.count = (int)smaller(rest.blobs.count, count);
    return batch_take(&rest, INT64_MAX);
}

static Status ask_for_urls(BatchReader *reader, Error *error) {
    Batch batch = next_blobs(reader, BATCH_URL_LIMIT);
    SCOPED(Buffer) path = {0};
    SCOPED(Message) reply = {0};
    TRY(batch_append_path("/v1/locations/", &batch, &path, error));
    double asked_at = stopwatch_seconds();
    TRY(client_call(reader->client, "GET", buffer_text(&path), NULL, &reply, error));
    json_t *urls = NULL;
    double seconds = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:o, s:F}", "urls", &urls, "seconds",
                  &seconds));
    Json_release(&reader->urls);
    reader->urls = json_incref(urls);
    reader->stale_at = asked_at + (seconds / 2);
    return STATUS_OK;
}

static Status read_object(BatchReader *reader, const char *url, Buffer *plain, Error *error) {
    const BatchBlob *blob = reader->rest.blobs.items;
    Interruption interruption = *client_interruption(reader->client);
    TRY(reader->web ? STATUS_OK : web_open(interruption, &reader->web, error));
    WebRequest request = {"GET",
                          url,
                          .limit_bytes = 2 * (int64_t)CHUNK_BYTES,
                          .is_constant = true,
                          .patience_seconds = BUCKET_PATIENCE_SECONDS,
                          .silence_seconds = BUCKET_SILENCE_SECONDS};
    long code = 0;
    TRY(web_request(reader->web, &request, &reader->object, &code, error));
    reader->packed = buffer_bytes(&reader->object);
    return code == 200
               ? client_unpack_blob(reader->client, reader->packed, &blob->digest, plain, error)
               : FAIL(error, STATUS_FAILED, "S3 answered HTTP %ld", code);
}

// Sets `done` if the next blob came from S3.
static Status try_bucket(BatchReader *reader, Buffer *plain, bool *done, Error *error) {
    if (!client_uses_signed_urls(reader->client) || !reader->rest.blobs.items->chunk_bytes) {
        return STATUS_OK;
    }
    if (json_array_size(reader->urls) == 0 || stopwatch_seconds() > reader->stale_at) {
        TRY(ask_for_urls(reader, error));
    }
    const char *url = json_string_value(json_array_get(reader->urls, 0));
    *done = url && read_object(reader, url, plain, error) == STATUS_OK;
    if (url && !*done) {
        client_forgo_signed_urls(reader->client);
    }
    return interruption_check(client_interruption(reader->client), error);
}

static Status ask_farm(BatchReader *reader, Error *error) {
    const Batch *rest = &reader->rest;
    bool takes_all = !client_uses_signed_urls(reader->client);
    int count = 1;
    while (count < smaller(rest->blobs.count, BATCH_SPAN) &&
           (takes_all || !rest->blobs.items[count].chunk_bytes ||
            json_is_null(json_array_get(reader->urls, (size_t)count)))) {
        count++;
    }
    Batch batch = next_blobs(reader, count);
    reader->awaited_blobs = batch.blobs.count;
    SCOPED(Buffer) path = {0};
    TRY(batch_append_path("/v1/blobs/batch/", &batch, &path, error));
    return client_begin_download(reader->client, buffer_text(&path), error);
}

static Status receive(BatchReader *reader, Buffer *plain, Error *error) {
    TRY(reader->awaited_blobs ? STATUS_OK : ask_farm(reader, error));
    reader->awaited_blobs--;
    const Digest *digest = &reader->rest.blobs.items->digest;
    uint32_t size = 0;
    TRY(client_read(reader->client, sizeof size, &reader->packed, error));
    memcpy(&size, reader->packed.data, sizeof size);
    if (size > PACKED_LIMIT_BYTES) {
        return FAIL(error, STATUS_DAMAGED, "the blob %s is damaged", digest_text(digest).text);
    }
    TRY(client_read(reader->client, size, &reader->packed, error));
    return client_unpack_blob(reader->client, reader->packed, digest, plain, error);
}

Status batch_read(BatchReader *reader, Buffer *plain, Error *error) {
    bool done = false;
    TRY(reader->awaited_blobs ? STATUS_OK : try_bucket(reader, plain, &done, error));
    TRY(done ? STATUS_OK : receive(reader, plain, error));
    json_array_remove(reader->urls, 0);
    reader->rest.blobs.items++;
    reader->rest.blobs.count--;
    return STATUS_OK;
}
