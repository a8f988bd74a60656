#include "runner/cache/download.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/batch_reader.h"
#include "artifacts/chunk.h"
#include "base/integer.h"
#include "base/stopwatch.h"
#include "registry/artifact.h"
#include "runner/cache/record.h"
#include "runner/cache/staging.h"

enum { THREADS = 4, BATCH_LIMIT_BYTES = 64 << 20, ANY_SIZE = -1 };

// A blob, and where it lies or belongs in an object. It starts with its digest, to be sorted by.
typedef struct {
    Digest digest;
    Digest object;
    int64_t offset;
    int64_t bytes;
    const Cache *begun; // of a pull that staged some of its object; or NULL
} Extent;

typedef LIST(Extent) Extents;

typedef struct Download Download;

typedef struct {
    bool is_caller;
    Client *client; // NULL for jobs that need none
    Web *web;       // for a registry; the first job opens it
    Buffer packed, plain;
} DownloadThread;

typedef Status Job(Download *download, int number, DownloadThread *thread, Error *error);

struct Download {
    const Cache *cache; // NULL if the wanted go to `blobs`
    const PullSource *source;
    Bytes manifest;
    Arena arena;
    DigestList objects; // that the wanted extents make up
    Extents wanted;     // sorted, so that one fetch serves all places of a blob
    Extents known;      // sorted; in the weights of other builds
    bool *placed;       // for each of the wanted
    Buffer *blobs;      // likewise
    LIST(Batch) batches;
    LayerParts parts; // in place of batches, from a registry
    int64_t total_bytes;
    Job *job;
    int job_count;
    bool needs_clients;
    atomic_int next;
    atomic_bool failed;
    _Atomic int64_t done_bytes;
    _Atomic int64_t downloaded_bytes;
    Error *error; // for the first thread that fails
};

static void Download_release(Download *download) {
    for (int i = 0; download->blobs && i < download->wanted.count; i++) {
        Buffer_release(&download->blobs[i]);
    }
    Arena_release(&download->arena);
}

const Interruption *pull_source_interruption(const PullSource *source) {
    static const Interruption NEVER = {0};
    return source->address ? &source->address->interruption : &NEVER;
}

static void sort_extents(Extents *extents) {
    if (extents->items) {
        qsort(extents->items, (size_t)extents->count, sizeof(Extent), digest_compare);
    }
}

static const Extent *find_extent(const Extents *sorted, const Digest *digest) {
    return sorted->items ? bsearch(digest, sorted->items, (size_t)sorted->count, sizeof(Extent),
                                   digest_compare)
                         : NULL;
}

static void add_chunks(Arena *arena, const ManifestWeight *weight, const Cache *begun,
                       Extents *extents) {
    Digest object = manifest_weight_digest(weight);
    for (int i = 0; i < weight->chunks.count; i++) {
        int64_t offset = (int64_t)i * CHUNK_BYTES;
        int64_t bytes = smaller(weight->bytes - offset, CHUNK_BYTES);
        PUSH(arena, extents, (Extent){weight->chunks.items[i], object, offset, bytes, begun});
    }
}

// Copies the extent into `plain` if the file is there, and holds it intact.
static bool recover(const Cache *cache, CacheArea area, const Extent *extent, Buffer *plain) {
    Error ignored;
    buffer_clear(plain);
    if (file_read_part(cache_digest_path(cache, area, &extent->object).text, extent->offset,
                       (size_t)extent->bytes, plain, &ignored) != STATUS_OK) {
        return false;
    }
    Digest found = digest_of(buffer_bytes(plain));
    return digest_equal(&found, &extent->digest);
}

// Puts a blob in each place that wants it.
static Status place(Download *download, const Digest *digest, Bytes plain, Error *error) {
    const Extents *wanted = &download->wanted;
    int i = (int)(find_extent(wanted, digest) - wanted->items);
    while (i > 0 && digest_equal(&wanted->items[i - 1].digest, digest)) {
        i--;
    }
    for (; i < wanted->count && digest_equal(&wanted->items[i].digest, digest); i++) {
        const Extent *extent = &wanted->items[i];
        if (extent->bytes != ANY_SIZE && (size_t)extent->bytes != plain.size) {
            return FAIL(error, STATUS_DAMAGED, "chunk %s is not as long as the manifest says",
                        digest_text(digest).text);
        }
        if (download->cache) {
            TRY(cache_stage(download->cache, &extent->object, extent->offset, plain, error));
        } else {
            buffer_append(&download->blobs[i], plain.data, plain.size);
            TRY(buffer_status(&download->blobs[i], error));
        }
        download->placed[i] = true;
        download->done_bytes += (int64_t)plain.size;
    }
    return STATUS_OK;
}

static Status find_on_device(Download *download, int number, DownloadThread *thread, Error *error) {
    Buffer *plain = &thread->plain;
    const Extent *extent = &download->wanted.items[number];
    if (number > 0 && digest_compare(extent - 1, extent) == 0) {
        return STATUS_OK;
    }
    const Extent *elsewhere = find_extent(&download->known, &extent->digest);
    if (!(extent->begun && recover(extent->begun, CACHE_STAGED, extent, plain)) &&
        !(elsewhere && recover(download->cache, CACHE_OBJECTS, elsewhere, plain))) {
        if (!download->source->bundle) {
            return STATUS_OK;
        }
        buffer_clear(plain);
        TRY(bundle_read_blob(download->source->bundle, &extent->digest, plain, error));
    }
    return place(download, &extent->digest, buffer_bytes(plain), error);
}

static void fail(Download *download, const Error *error) {
    if (!atomic_exchange(&download->failed, true)) {
        *download->error = *error;
    }
}

static bool has_failed(void *download) {
    return ((Download *)download)->failed;
}

// For the pulling thread alone.
static void report_and_check(Download *download) {
    const PullSource *source = download->source;
    if (source->progress && download->total_bytes) {
        source->progress(download->done_bytes, download->total_bytes);
    }
    Error error;
    if (!download->failed &&
        interruption_check(pull_source_interruption(source), &error) != STATUS_OK) {
        fail(download, &error);
    }
}

static Status fetch_batch(Download *download, int number, DownloadThread *thread, Error *error) {
    const Batch *batch = &download->batches.items[number];
    SCOPED(BatchReader) reader = {thread->client, *batch};
    for (int i = 0; i < batch->blobs.count && !download->failed; i++) {
        buffer_clear(&thread->plain);
        TRY(batch_read(&reader, &thread->plain, error));
        TRY(place(download, &batch->blobs.items[i].digest, buffer_bytes(&thread->plain), error));
        if (thread->is_caller) {
            report_and_check(download);
        }
    }
    return STATUS_OK;
}

static Status fetch_part(Download *download, int number, DownloadThread *thread, Error *error) {
    const LayerPart *part = &download->parts.items[number];
    Repository *repository = download->source->artifact->repository;
    Interruption interruption = thread->is_caller ? *pull_source_interruption(download->source)
                                                  : (Interruption){has_failed, download};
    TRY(thread->web ? STATUS_OK : web_open(interruption, &thread->web, error));
    TRY(repository_get_part(repository, thread->web, part->layer, part->offset, part->bytes,
                            &thread->packed, error));
    download->downloaded_bytes += part->bytes;
    FOR_EACH (blob, part->blobs) {
        Bytes packed = {thread->packed.data + blob->offset, (size_t)blob->packed_bytes};
        buffer_clear(&thread->plain);
        if (chunk_unpack(packed, &blob->digest, &thread->plain, error) != STATUS_OK) {
            return error_prefix(error, "%s", repository_address(repository)->text);
        }
        TRY(place(download, &blob->digest, buffer_bytes(&thread->plain), error));
    }
    return STATUS_OK;
}

static void take_jobs(Download *download, DownloadThread thread) {
    int64_t before = thread.client ? client_downloaded_bytes(thread.client) : 0;
    for (int i = 0; !download->failed && (i = download->next++) < download->job_count;) {
        Error error;
        if (download->job(download, i, &thread, &error) != STATUS_OK) {
            fail(download, &error);
        }
        if (thread.is_caller) {
            report_and_check(download);
        }
    }
    download->downloaded_bytes +=
        thread.client ? client_downloaded_bytes(thread.client) - before : 0;
    OpenWeb_release(&thread.web);
    Buffer_release(&thread.packed);
    Buffer_release(&thread.plain);
}

// If a thread or its client cannot start, the others do its part.
static void *run_helper(void *argument) {
    Download *download = argument;
    SCOPED(OpenClient) client = NULL;
    if (download->needs_clients) {
        FarmAddress address = *download->source->address;
        address.interruption = (Interruption){has_failed, download};
        Error ignored;
        if (client_open(&address, &client, &ignored) != STATUS_OK) {
            return NULL;
        }
        client_join(client, download->source->client);
    }
    take_jobs(download, (DownloadThread){false, client});
    return NULL;
}

static Status do_jobs(Download *download, Job *job, int count, bool needs_clients) {
    download->job = job;
    download->job_count = count;
    download->needs_clients = needs_clients;
    download->next = 0;
    pthread_t helpers[THREADS - 1];
    int started = 0;
    while (started < smaller(THREADS, count) - 1 &&
           pthread_create(&helpers[started], NULL, run_helper, download) == 0) {
        started++;
    }
    take_jobs(download, (DownloadThread){true, needs_clients ? download->source->client : NULL});
    while (started > 0) {
        struct timespec soon = timespec_of_seconds(stopwatch_seconds() + INTERRUPTION_POLL_SECONDS);
        started -= pthread_clockjoin_np(helpers[started - 1], NULL, CLOCK_MONOTONIC, &soon) == 0;
        report_and_check(download);
    }
    return download->failed ? download->error->status : STATUS_OK;
}

// The same lack gives the same batches, so a cache between the farm and a fleet can serve them.
static Status plan_batches(Download *download) {
    Arena *arena = &download->arena;
    DigestList missing = {0};
    for (int i = 0; i < download->wanted.count; i++) {
        if (!download->placed[i]) {
            PUSH(arena, &missing, download->wanted.items[i].digest);
        }
    }
    if (missing.count == 0) {
        return STATUS_OK;
    }
    digest_list_sort(&missing);
    if (download->source->artifact) {
        return artifact_find_parts(download->source->artifact, &missing, arena, &download->parts,
                                   download->error);
    }
    Batch all;
    TRY(batch_of_manifest(arena, download->manifest, &all, download->error));
    Batch rest = batch_choose(arena, &all, &missing);
    int64_t bytes = 0;
    FOR_EACH (blob, rest.blobs) {
        bytes += blob->chunk_bytes;
    }
    bytes = larger(CHUNK_BYTES, smaller(ceil_divide(bytes, THREADS), BATCH_LIMIT_BYTES));
    while (rest.blobs.count > 0) {
        PUSH(arena, &download->batches, batch_take(&rest, bytes));
    }
    return STATUS_OK;
}

static Status fetch_wanted(Download *download, int64_t *downloaded_bytes) {
    sort_extents(&download->wanted);
    download->placed = NEW_ARRAY(&download->arena, bool, download->wanted.count);
    TRY(do_jobs(download, find_on_device, download->wanted.count, false));
    TRY(plan_batches(download));
    TRY(do_jobs(download, fetch_batch, download->batches.count, true));
    TRY(do_jobs(download, fetch_part, download->parts.count, false));
    *downloaded_bytes += download->downloaded_bytes;
    return STATUS_OK;
}

Status download_blobs(const PullSource *source, Bytes manifest, const DigestList *sorted,
                      Arena *arena, Bytes *contents, int64_t *downloaded_bytes, Error *error) {
    SCOPED(Download) download = {NULL, source, manifest, .error = error};
    FOR_EACH (digest, *sorted) {
        PUSH(&download.arena, &download.wanted, (Extent){*digest, *digest, 0, ANY_SIZE});
    }
    download.blobs = NEW_ARRAY(&download.arena, Buffer, sorted->count);
    TRY(fetch_wanted(&download, downloaded_bytes));
    for (int i = 0; i < sorted->count; i++) {
        contents[i] = buffer_keep(&download.blobs[i], arena);
    }
    return STATUS_OK;
}

static bool has_wanted_chunk(const Download *download, const ManifestWeight *weight) {
    bool found = false;
    FOR_EACH (chunk, weight->chunks) {
        found |= find_extent(&download->wanted, chunk) != NULL;
    }
    return found;
}

static Status list_known_chunks(Download *download) {
    sort_extents(&download->wanted);
    RecordFiles records = {0};
    TRY(record_list(download->cache, &download->arena, &records, download->error));
    DigestList manifests = record_manifests(&download->arena, &records);
    FOR_EACH (digest, manifests) {
        SCOPED(Arena) scratch = {0};
        Bytes bytes;
        Manifest manifest;
        Error ignored;
        if (cache_read_blob(download->cache, digest, &scratch, &bytes, &ignored) != STATUS_OK ||
            manifest_decode(&scratch, bytes, &manifest, &ignored) != STATUS_OK) {
            continue;
        }
        FOR_EACH (weight, manifest.weights) {
            Digest object = manifest_weight_digest(weight);
            if (has_wanted_chunk(download, weight) &&
                cache_has_tensor(download->cache, &object, weight->bytes)) {
                add_chunks(&download->arena, weight, NULL, &download->known);
            }
        }
    }
    sort_extents(&download->known);
    return STATUS_OK;
}

static const Cache *find_begun(const Stagings *stagings, const Digest *object) {
    FOR_EACH (cache, *stagings) {
        if (file_exists(cache_digest_path(cache, CACHE_STAGED, object).text)) {
            return cache;
        }
    }
    return NULL;
}

Status download_weights(const Cache *cache, const PullSource *source, Bytes manifest,
                        const WeightList *weights, int64_t *downloaded_bytes, Error *error) {
    SCOPED(Download) download = {cache, source, manifest, .error = error};
    Stagings stagings = staging_list(cache, &download.arena);
    FOR_EACH (listed, *weights) {
        const ManifestWeight *weight = *listed;
        Digest object = manifest_weight_digest(weight);
        if (weight->bytes && !cache_has_tensor(cache, &object, weight->bytes)) {
            PUSH(&download.arena, &download.objects, object);
            add_chunks(&download.arena, weight, find_begun(&stagings, &object), &download.wanted);
            download.total_bytes += weight->bytes;
        }
    }
    if (download.wanted.count) {
        TRY(list_known_chunks(&download));
    }
    TRY(fetch_wanted(&download, downloaded_bytes));
    digest_list_sort(&download.objects);
    return cache_commit(cache, &download.objects, error);
}
