#include "registry/push.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/batch_reader.h"
#include "artifacts/chunk.h"
#include "base/integer.h"
#include "registry/artifact.h"

enum { THREADS = 4, SEARCHED_TAGS = 16 };

typedef struct {
    const PushOrder *order;
    Repository *repository;
    Web *web; // the calling thread's
    Arena arena;
    Buffer reply;   // the farm's signed answer and manifest
    Bytes document; // that answer
    Answer answer;
    Manifest manifest;
    Batch all;
    Listing listing;
    Digest replaced; // the OCI manifest that the tag had
    int64_t total_bytes;
    atomic_int next;
    atomic_bool failed;
    _Atomic int64_t done_bytes, uploaded_bytes, downloaded_bytes;
    Error *error; // for the first thread that fails
} Push;

static void Push_release(Push *push) {
    OpenRepository_release(&push->repository);
    OpenWeb_release(&push->web);
    Buffer_release(&push->reply);
    Arena_release(&push->arena);
}

static int64_t weight_bytes(const Push *push, const Layer *layer) {
    int64_t bytes = 0;
    FOR_EACH (number, layer->numbers) {
        bytes += push->all.blobs.items[*number].chunk_bytes;
    }
    return bytes;
}

static Status plan(Push *push, Error *error) {
    const PushOrder *order = push->order;
    Digest nonce = artifact_nonce(order->address->version);
    TRY(client_get_manifest(order->client, reference_text(order->reference).text, NULL, &nonce,
                            &push->reply, error));
    Bytes manifest;
    TRY(answer_split(buffer_bytes(&push->reply), &push->document, &manifest, error));
    Arena *arena = &push->arena;
    TRY(answer_decode(arena, push->document, &push->answer, error));
    TRY(manifest_decode(arena, manifest, &push->manifest, error));
    TRY(succession_follow(&push->listing.history, order->address, &push->answer,
                          push->manifest.build, error));
    TRY(batch_of_manifest(arena, manifest, &push->all, error));
    TRY(layers_plan(arena, &push->manifest, &push->all, &push->listing.layers, error));
    FOR_EACH (layer, push->listing.layers) {
        layer->packed_bytes.items = NEW_ARRAY(arena, int64_t, layer->numbers.count);
        layer->packed_bytes.count = layer->numbers.count;
        push->total_bytes += weight_bytes(push, layer);
    }
    return STATUS_OK;
}

// Takes the descriptors of the layers that the other has too. Returns the bytes of weights that
// still have none.
static int64_t borrow_layers(Push *push, Layers *others) {
    if (others->count > 0) {
        qsort(others->items, (size_t)others->count, sizeof(Layer), digest_compare);
    }
    int64_t unknown_bytes = 0;
    FOR_EACH (layer, push->listing.layers) {
        const Layer *other = others->count > 0
                                 ? bsearch(&layer->key, others->items, (size_t)others->count,
                                           sizeof(Layer), digest_compare)
                                 : NULL;
        if (other && other->numbers.count == layer->numbers.count && !layer->stored.bytes) {
            layer->stored = other->stored;
            memcpy(layer->packed_bytes.items, other->packed_bytes.items,
                   (size_t)layer->numbers.count * sizeof(int64_t));
        }
        unknown_bytes += layer->stored.bytes ? 0 : weight_bytes(push, layer);
    }
    return unknown_bytes;
}

// Whether devices that trust the key of `old` follow it to that of this push.
static bool keeps_trust(Push *push, const Artifact *old) {
    DigestList keys = {0};
    FarmKey before;
    FarmKey now;
    Error unreadable;
    if (signed_read_key(ANSWER_KIND, old->document, &before, &unreadable) != STATUS_OK ||
        signed_read_key(ANSWER_KIND, push->document, &now, &unreadable) != STATUS_OK ||
        signed_earlier_keys(ANSWER_KIND, push->document, &push->arena, &keys, &unreadable) !=
            STATUS_OK) {
        return true;
    }
    digest_list_sort(&keys);
    return digest_equal(&before, &now) || digest_list_has(&keys, &before);
}

// It considers a device that has only what the tag holds now, and one that has pulled every push.
// With another key or another model, devices start afresh, and so does the history.
static void foresee_refusal(Push *push, Artifact *old, Error *warning) {
    const RegistryAddress *address = push->order->address;
    Manifest manifest;
    Error unreadable;
    Succession newcomer = {0};
    if (artifact_read_answer(old, push->web, &unreadable) != STATUS_OK ||
        manifest_decode(&old->arena, old->manifest, &manifest, &unreadable) != STATUS_OK ||
        succession_follow(&newcomer, address, &old->answer, manifest.build, &unreadable) !=
            STATUS_OK) {
        return;
    }
    if (!keeps_trust(push, old)) {
        error_set(warning, STATUS_CONFLICT,
                  "%s held a build that was signed with another key: run `croft trust KEY` on each "
                  "device",
                  address->text);
        return;
    }
    // What was copied from another tag has that tag's history.
    Succession history = newcomer.was_meant ? old->listing.history : newcomer;
    succession_follow(&newcomer, address, &push->answer, push->manifest.build, warning);
    if (strcmp(history.last.name, push->manifest.name) == 0) {
        succession_follow(&history, address, &push->answer, push->manifest.build, warning);
        push->listing.history = history;
    }
}

// A tag may hold anything, and is replaced all the same.
static Status look_at_tag(Push *push, int64_t *unknown_bytes, Error *warning, Error *error) {
    SCOPED(Artifact) old = {0};
    Status status =
        artifact_list(push->repository, push->web, push->order->address->version, &old, error);
    if (status == STATUS_OK) {
        push->replaced = old.digest;
        *unknown_bytes = borrow_layers(push, &old.listing.layers);
        foresee_refusal(push, &old, warning);
    }
    return status == STATUS_UNREACHABLE || status == STATUS_UNAUTHORIZED ? status : STATUS_OK;
}

static int compare_versions(const void *a, const void *b) {
    return strverscmp(*(const char *const *)b, *(const char *const *)a);
}

// Each release often has a new tag, so the highest are likeliest to share layers with this one. It
// only saves reading them from the farm, so no failure counts.
static void look_at_other_tags(Push *push, int64_t unknown_bytes) {
    SCOPED(Json) listed = NULL;
    Error ignored;
    if (unknown_bytes > CHUNK_BYTES) {
        repository_list_tags(push->repository, push->web, &listed, &ignored);
    }
    TextList tags = {0};
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *tag = json_string_value(json_array_get(listed, i));
        if (tag && name_check("tag", tag, &ignored) == STATUS_OK &&
            strcmp(tag, push->order->address->version) != 0) {
            PUSH(&push->arena, &tags, tag);
        }
    }
    if (tags.count > 0) {
        qsort((void *)tags.items, (size_t)tags.count, sizeof *tags.items, compare_versions);
    }
    for (int i = 0; i < smaller(tags.count, SEARCHED_TAGS) && unknown_bytes > CHUNK_BYTES; i++) {
        SCOPED(Artifact) other = {0};
        if (artifact_list(push->repository, push->web, tags.items[i], &other, &ignored) ==
            STATUS_OK) {
            unknown_bytes = borrow_layers(push, &other.listing.layers);
        }
    }
}

static Status put_blob(Push *push, Web *web, const Buffer *contents, Descriptor *stored,
                       Error *error) {
    bool sent = false;
    TRY(buffer_status(contents, error));
    TRY(repository_put_blob(push->repository, web, buffer_bytes(contents), stored, &sent, error));
    push->uploaded_bytes += sent ? stored->bytes : 0;
    return STATUS_OK;
}

static Status send_layer(Push *push, Client *client, Web *web, Layer *layer, Error *error) {
    bool is_there = false;
    if (layer->stored.bytes) {
        TRY(repository_has_blob(push->repository, web, &layer->stored.digest, &is_there, error));
    }
    if (is_there) {
        return STATUS_OK;
    }
    SCOPED(Arena) arena = {0};
    SCOPED(BatchReader) reader = {client, {push->all.manifest}};
    FOR_EACH (number, layer->numbers) {
        PUSH(&arena, &reader.rest.blobs, push->all.blobs.items[*number]);
    }
    SCOPED(Buffer) contents = {0};
    SCOPED(Buffer) plain = {0};
    FOR_EACH (bytes, layer->packed_bytes) {
        buffer_clear(&plain);
        TRY(batch_read(&reader, &plain, error));
        uint32_t size = (uint32_t)reader.packed.size;
        buffer_append(&contents, &size, sizeof size);
        buffer_append(&contents, reader.packed.data, size);
        push->downloaded_bytes += *bytes = size;
    }
    return put_blob(push, web, &contents, &layer->stored, error);
}

static void send_layers(Push *push, Client *client, Web *web) {
    const Layers *layers = &push->listing.layers;
    for (int i = 0; !push->failed && (i = push->next++) < layers->count;) {
        Error error;
        if (send_layer(push, client, web, &layers->items[i], &error) != STATUS_OK &&
            !atomic_exchange(&push->failed, true)) {
            *push->error = error;
        }
        push->done_bytes += weight_bytes(push, &layers->items[i]);
        if (web == push->web && push->order->progress && push->total_bytes) {
            push->order->progress(push->done_bytes, push->total_bytes);
        }
    }
}

static bool has_failed(void *push) {
    return ((Push *)push)->failed;
}

// If a thread cannot start, the others do its part.
static void *help(void *argument) {
    Push *push = argument;
    FarmAddress address = *push->order->farm;
    address.interruption = (Interruption){has_failed, push};
    SCOPED(OpenClient) client = NULL;
    SCOPED(OpenWeb) web = NULL;
    Error ignored;
    if (client_open(&address, &client, &ignored) == STATUS_OK &&
        web_open(address.interruption, &web, &ignored) == STATUS_OK) {
        client_join(client, push->order->client);
        send_layers(push, client, web);
    }
    return NULL;
}

static Status send_all_layers(Push *push) {
    pthread_t helpers[THREADS - 1];
    int started = 0;
    while (started < THREADS - 1 && pthread_create(&helpers[started], NULL, help, push) == 0) {
        started++;
    }
    send_layers(push, push->order->client, push->web);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
    return push->failed ? push->error->status : STATUS_OK;
}

static Status publish(Push *push, Digest *digest, Error *error) {
    Listing *listing = &push->listing;
    SCOPED(Buffer) text = {0};
    TRY(put_blob(push, push->web, &push->reply, &listing->answer, error));
    TRY(listing_encode_index(listing, &text, error));
    TRY(put_blob(push, push->web, &text, &listing->index, error));
    buffer_clear(&text);
    TRY(listing_encode(listing, &push->manifest, &text, error));
    *digest = digest_of(buffer_bytes(&text));
    // A registry whose tags are immutable would refuse even the same manifest.
    if (digest_equal(digest, &push->replaced)) {
        return STATUS_OK;
    }
    push->uploaded_bytes += (int64_t)text.size;
    return repository_put_manifest(push->repository, push->web, buffer_bytes(&text), error);
}

Status registry_push(const PushOrder *order, PushReport *report, Error *error) {
    *report = (PushReport){0};
    SCOPED(Push) push = {order, .error = error};
    TRY(repository_open(order->address, true, &push.repository, error));
    TRY(web_open(order->farm->interruption, &push.web, error));
    TRY(plan(&push, error));
    int64_t unknown_bytes = push.total_bytes;
    TRY(look_at_tag(&push, &unknown_bytes, &report->warning, error));
    look_at_other_tags(&push, unknown_bytes);
    TRY(send_all_layers(&push));
    TRY(publish(&push, &report->digest, error));
    report->build = push.manifest.build;
    report->layers = push.listing.layers.count + 1;
    report->uploaded_bytes = push.uploaded_bytes;
    report->downloaded_bytes = push.downloaded_bytes;
    return STATUS_OK;
}
