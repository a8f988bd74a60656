#include "submit/upload.h"

#include <pthread.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "base/integer.h"
#include "runner/cpu/probe.h"
#include "submit/attachments.h"
#include "terminal/progress.h"

enum { BATCH_BYTES = 2 * CHUNK_BYTES, BATCH_CHUNKS = 512, MAX_THREADS = 8 };

typedef struct {
    Bytes plain;
    int element_bytes;
    Digest *digest; // its place in the list of weights
} Chunk;

typedef struct {
    Chunk *chunks;
    int count;
    int64_t bytes;
} Batch;

typedef struct {
    FarmAddress address;
    LIST(Chunk) chunks;
    int64_t total_bytes;
    pthread_mutex_t mutex; // guards the rest
    int next_chunk;
    int64_t done_bytes, uploaded_bytes;
    Progress progress;
    Error failure;
} Upload;

static Batch take_batch(Upload *upload) {
    pthread_mutex_lock(&upload->mutex);
    Batch batch = {upload->chunks.items + upload->next_chunk};
    while (upload->failure.status == STATUS_OK && upload->next_chunk < upload->chunks.count &&
           batch.count < BATCH_CHUNKS &&
           batch.bytes + (int64_t)batch.chunks[batch.count].plain.size <= BATCH_BYTES) {
        batch.bytes += (int64_t)batch.chunks[batch.count++].plain.size;
        upload->next_chunk++;
    }
    pthread_mutex_unlock(&upload->mutex);
    return batch;
}

static bool repeats_earlier(Batch batch, int number) {
    for (int i = 0; i < number; i++) {
        if (digest_equal(batch.chunks[i].digest, batch.chunks[number].digest)) {
            return true;
        }
    }
    return false;
}

// `packed` is the thread's own, and keeps its memory from batch to batch.
static Status send_missing(Client *client, Batch batch, const json_t *missing, Buffer *packed,
                           Error *error) {
    json_t *digests = json_array();
    SCOPED(Message) request = {.json = json_pack("{s:o}", "chunks", digests)};
    for (size_t i = 0; i < json_array_size(missing); i++) {
        json_int_t number = json_integer_value(json_array_get(missing, i));
        if (number < 0 || number >= batch.count || repeats_earlier(batch, (int)number)) {
            continue;
        }
        const Chunk *chunk = &batch.chunks[number];
        size_t start = packed->size;
        TRY(chunk_pack(chunk->plain, chunk->element_bytes, packed, error));
        json_array_append_new(digests, json_of_digest(chunk->digest));
        message_attach(&request, (Bytes){NULL, packed->size - start});
    }
    // The buffer has stopped moving.
    const uint8_t *next = packed->data;
    FOR_EACH (attachment, request.attachments) {
        attachment->data = next;
        next += attachment->size;
    }
    SCOPED(Message) reply = {0};
    return request.attachments.count == 0
               ? STATUS_OK
               : client_call(client, "POST", "/v1/chunks", &request, &reply, error);
}

static Status send_batch(Client *client, Batch batch, Buffer *packed, Error *error) {
    json_t *digests = json_array();
    for (int i = 0; i < batch.count; i++) {
        *batch.chunks[i].digest = digest_of(batch.chunks[i].plain);
        json_array_append_new(digests, json_of_digest(batch.chunks[i].digest));
    }
    SCOPED(Message) reply = {0};
    TRY(client_post(client, "/v1/chunks/missing", json_pack("{s:o}", "chunks", digests), &reply,
                    error));
    TRY(json_read(reply.json, "the farm's reply", error, "{s:[]}", "missing"));
    return send_missing(client, batch, json_object_get(reply.json, "missing"), packed, error);
}

static Status send_batches(Upload *upload, Error *error) {
    SCOPED(OpenClient) client = NULL;
    TRY(client_open(&upload->address, &client, error));
    SCOPED(Buffer) packed = {0};
    for (Batch batch = take_batch(upload); batch.count > 0; batch = take_batch(upload)) {
        buffer_clear(&packed);
        TRY(send_batch(client, batch, &packed, error));
        pthread_mutex_lock(&upload->mutex);
        upload->done_bytes += batch.bytes;
        upload->uploaded_bytes += (int64_t)packed.size;
        progress_show(&upload->progress, "weights", upload->done_bytes, upload->total_bytes, true);
        pthread_mutex_unlock(&upload->mutex);
    }
    return STATUS_OK;
}

static void *run_thread(void *context) {
    Upload *upload = context;
    Error error;
    if (send_batches(upload, &error) != STATUS_OK) {
        pthread_mutex_lock(&upload->mutex);
        upload->failure = upload->failure.status == STATUS_OK ? error : upload->failure;
        pthread_mutex_unlock(&upload->mutex);
    }
    return NULL;
}

static void run_threads(Upload *upload) {
    // One more than there are cores, since each also waits for the farm's disk.
    int64_t wanted = smaller(smaller(probe_threads() + 1, MAX_THREADS),
                             ceil_divide(upload->total_bytes, BATCH_BYTES));
    pthread_t threads[MAX_THREADS];
    int started = 0;
    while (started + 1 < wanted &&
           pthread_create(&threads[started], NULL, run_thread, upload) == 0) {
        started++;
    }
    run_thread(upload);
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
}

static ManifestWeight cut_weight(Arena *arena, const ModelTensor *tensor, Upload *upload) {
    ManifestWeight weight = {tensor->name,
                             arena_format(arena, "%s", tensor_type_text(&tensor->type).text),
                             (int64_t)tensor->data.size};
    weight.chunks.count = (int)ceil_divide(weight.bytes, CHUNK_BYTES);
    weight.chunks.items = NEW_ARRAY(arena, Digest, weight.chunks.count);
    for (int i = 0; i < weight.chunks.count; i++) {
        int64_t start = (int64_t)i * CHUNK_BYTES;
        Bytes plain = {tensor->data.data + start,
                       (size_t)smaller(weight.bytes - start, CHUNK_BYTES)};
        PUSH(arena, &upload->chunks,
             (Chunk){plain, element_info(tensor->type.element)->bytes, &weight.chunks.items[i]});
    }
    upload->total_bytes += weight.bytes;
    return weight;
}

Status upload_weights(Connection *connection, ModelFile *file, ManifestWeights *weights,
                      int64_t *uploaded_bytes, Error *error) {
    Upload upload = {connection->address, .mutex = PTHREAD_MUTEX_INITIALIZER,
                     .progress = progress_begin()};
    *weights = (ManifestWeights){0};
    FOR_EACH (tensor, file->weights) {
        PUSH(&file->arena, weights, cut_weight(&file->arena, tensor, &upload));
    }
    if (upload.chunks.count > 0) {
        // A farm that is down, or refuses the token, says so once and at once. After that the
        // threads wait for it if it goes away.
        SCOPED(Message) reply = {0};
        TRY(client_post(connection->client, "/v1/chunks/missing", json_pack("{s:[]}", "chunks"),
                        &reply, error));
        upload.address.answered = true;
        run_threads(&upload);
        Progress_release(&upload.progress);
    }
    *uploaded_bytes += upload.uploaded_bytes;
    // First, since a change is also why the farm would find a chunk unlike its digest.
    TRY(checkpoint_check_unchanged(&file->checkpoint, error));
    TRY(file_check_unchanged(file->path, &file->file, error));
    TRY(model_check_unchanged(&file->model, error));
    TRY(model_file_check_attached(file, error));
    *error = upload.failure;
    return error->status;
}
