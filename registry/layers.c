#include "registry/layers.h"

#include <inttypes.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "base/integer.h"

#define BUILD_TYPE "application/vnd.croft.build.v1+json"
#define BUILD_TYPE_STEM "application/vnd.croft.build."
#define ANSWER_TYPE "application/vnd.croft.answer.v1"
#define BLOBS_TYPE "application/vnd.croft.blobs.v1"

enum {
    LAYER_BYTES = 2 << 20, // unless it is one chunk, or the model is large
    LARGEST_LAYER_BYTES = 256 << 20,
    SMALL_WEIGHT_BYTES = 256 << 10, // these share layers of their own, which grow last
    SMALL_LAYER_RATIO = 32,
    CODE_LAYER_BLOBS = 64, // on average
};

// The layer that one kind of blob is being added to.
typedef struct {
    Layer layer;
    int64_t bytes;
} OpenLayer;

typedef struct {
    Arena *arena;
    const Batch *all;
    Layers layers;
} Planner;

static void close_layer(Planner *planner, OpenLayer *open) {
    if (open->layer.numbers.count > 0) {
        PUSH(planner->arena, &planner->layers, open->layer);
    }
    *open = (OpenLayer){0};
}

// True for one digest in `range` / `share`. Cuts that follow from a blob's own name stay where they
// are when other blobs come or go.
static bool is_cut(const Digest *digest, int64_t share, int64_t range) {
    uint32_t draw = 0;
    memcpy(&draw, digest->bytes, sizeof draw);
    return draw % range < share;
}

static void plan_code(Planner *planner) {
    DigestList digests = {0};
    FOR_EACH (blob, planner->all->blobs) {
        if (!blob->chunk_bytes) {
            PUSH(planner->arena, &digests, blob->digest);
        }
    }
    digest_list_sort(&digests);
    Batch code = batch_choose(planner->arena, planner->all, &digests);
    OpenLayer open = {0};
    FOR_EACH (blob, code.blobs) {
        PUSH(planner->arena, &open.layer.numbers, blob->number);
        // The source is blob 0, and changes with any edit.
        if (blob->number == 0 || is_cut(&blob->digest, 1, CODE_LAYER_BLOBS)) {
            close_layer(planner, &open);
        }
    }
    close_layer(planner, &open);
}

static void plan_weights(Planner *planner, const Manifest *manifest, int64_t layer_bytes) {
    const BatchBlob *blob = planner->all->blobs.items;
    const BatchBlob *end = blob + planner->all->blobs.count;
    while (blob < end && !blob->chunk_bytes) {
        blob++;
    }
    OpenLayer small = {0};
    OpenLayer large = {0};
    FOR_EACH (weight, manifest->weights) {
        OpenLayer *open = weight->bytes < SMALL_WEIGHT_BYTES ? &small : &large;
        int64_t limit =
            open == &small ? larger(LAYER_BYTES, layer_bytes / SMALL_LAYER_RATIO) : layer_bytes;
        Digest name = digest_of(bytes_of_text(weight->name));
        if (is_cut(&name, weight->bytes, limit / 2)) {
            close_layer(planner, open);
        }
        for (int i = 0; i < weight->chunks.count; i++, blob++) {
            if (open->bytes + blob->chunk_bytes > limit) {
                close_layer(planner, open);
            }
            PUSH(planner->arena, &open->layer.numbers, blob->number);
            open->bytes += blob->chunk_bytes;
        }
    }
    close_layer(planner, &small);
    close_layer(planner, &large);
}

// Tied weights make the same layer twice, and it is listed once.
static Layers name_layers(Planner *planner) {
    Layers named = {0};
    FOR_EACH (layer, planner->layers) {
        Digest *digests = NEW_ARRAY(planner->arena, Digest, layer->numbers.count);
        for (int i = 0; i < layer->numbers.count; i++) {
            digests[i] = planner->all->blobs.items[layer->numbers.items[i]].digest;
        }
        layer->key = digest_of(
            (Bytes){(const uint8_t *)digests, (size_t)layer->numbers.count * sizeof(Digest)});
        bool repeats = false;
        FOR_EACH (earlier, named) {
            repeats |= digest_equal(&earlier->key, &layer->key);
        }
        if (!repeats) {
            PUSH(planner->arena, &named, *layer);
        }
    }
    return named;
}

Status layers_plan(Arena *arena, const Manifest *manifest, const Batch *all, Layers *layers,
                   Error *error) {
    for (int64_t bytes = LAYER_BYTES; bytes <= LARGEST_LAYER_BYTES; bytes *= 2) {
        Planner planner = {arena, all};
        plan_code(&planner);
        plan_weights(&planner, manifest, bytes);
        if (planner.layers.count <= LAYER_LIMIT) {
            *layers = name_layers(&planner);
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_TOO_LARGE, "the build does not fit in %d layers of %d MiB",
                LAYER_LIMIT, LARGEST_LAYER_BYTES >> 20);
}

Status listing_encode_index(const Listing *listing, Buffer *index, Error *error) {
    json_t *layers = json_array();
    SCOPED(Json)
    json =
        json_pack("{s:o, s:o}", "layers", layers, "history", json_of_succession(&listing->history));
    for (int i = 0; json && i < listing->layers.count; i++) {
        const Layer *layer = &listing->layers.items[i];
        json_t *blobs = json_array();
        for (int j = 0; j < layer->numbers.count; j++) {
            json_array_append_new(blobs, json_pack("[i, I]", layer->numbers.items[j],
                                                   (json_int_t)layer->packed_bytes.items[j]));
        }
        json_array_append_new(
            layers, json_pack("{s:o, s:o}", "key", json_of_digest(&layer->key), "blobs", blobs));
    }
    return json_append(json, index, error);
}

static json_t *json_of_descriptor(const char *type, const Descriptor *descriptor) {
    return json_pack("{s:s, s:s+, s:I}", "mediaType", type, "digest", DIGEST_ALGORITHM,
                     digest_text(&descriptor->digest).text, "size", (json_int_t)descriptor->bytes);
}

Status listing_encode(const Listing *listing, const Manifest *manifest, Buffer *text,
                      Error *error) {
    json_t *layers = json_pack("[o]", json_of_descriptor(ANSWER_TYPE, &listing->answer));
    FOR_EACH (layer, listing->layers) {
        json_array_append_new(layers, json_of_descriptor(BLOBS_TYPE, &layer->stored));
    }
    SCOPED(Json)
    json =
        json_pack("{s:i, s:s, s:o, s:o, s:{s:s, s:o}}", "schemaVersion", 2, "mediaType",
                  OCI_MANIFEST_TYPE, "config", json_of_descriptor(BUILD_TYPE, &listing->index),
                  "layers", layers, "annotations", "org.opencontainers.image.title", manifest->name,
                  "org.opencontainers.image.version", json_sprintf("%" PRId64, manifest->build));
    return json_append(json, text, error);
}

static Status read_descriptor(json_t *json, int64_t limit_bytes, Descriptor *descriptor,
                              Error *error) {
    const char *digest = NULL;
    json_int_t bytes = 0;
    TRY(json_read(json, "a descriptor", error, "{s:s, s:I}", "digest", &digest, "size", &bytes));
    descriptor->bytes = bytes;
    return strncmp(digest, DIGEST_ALGORITHM, strlen(DIGEST_ALGORITHM)) == 0 &&
                   digest_parse(digest + strlen(DIGEST_ALGORITHM), &descriptor->digest) &&
                   bytes > 0 && bytes <= limit_bytes
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED,
                      "its OCI manifest lists a blob with an invalid digest or size");
}

Status listing_decode(Arena *arena, Bytes text, Listing *listing, Error *error) {
    *listing = (Listing){0};
    SCOPED(Json) json = json_loadb((const char *)text.data, text.size, 0, NULL);
    json_t *config = json_object_get(json, "config");
    const char *type = json_string_value(json_object_get(config, "mediaType"));
    if (!type || strcmp(type, BUILD_TYPE) != 0) {
        return type && strncmp(type, BUILD_TYPE_STEM, strlen(BUILD_TYPE_STEM)) == 0
                   ? FAIL(error, STATUS_UNSUPPORTED,
                          "it was pushed by a newer croft: upgrade croft on this machine")
                   : FAIL(error, STATUS_INVALID, "it is not a build that `croft push` made");
    }
    TRY(read_descriptor(config, MESSAGE_JSON_LIMIT_BYTES, &listing->index, error));
    const json_t *layers = json_object_get(json, "layers");
    TRY(read_descriptor(json_array_get(layers, 0), BLOB_LIMIT_BYTES, &listing->answer, error));
    for (size_t i = 1; i < json_array_size(layers); i++) {
        Layer layer = {0};
        TRY(read_descriptor(json_array_get(layers, i), INT64_MAX, &layer.stored, error));
        PUSH(arena, &listing->layers, layer);
    }
    return STATUS_OK;
}

static Status read_layer(Arena *arena, json_t *json, Layer *layer, Error *error) {
    TRY(json_read_digest(json_object_get(json, "key"), &layer->key, error));
    const json_t *blobs = json_object_get(json, "blobs");
    int64_t total_bytes = 0;
    for (size_t i = 0; i < json_array_size(blobs); i++) {
        int number = 0;
        json_int_t bytes = 0;
        TRY(json_read(json_array_get(blobs, i), "the index", error, "[i, I !]", &number, &bytes));
        if (number < 0 || bytes <= 0 || bytes > PACKED_LIMIT_BYTES) {
            return FAIL(error, STATUS_DAMAGED,
                        "its index of layers has an invalid blob number or size");
        }
        PUSH(arena, &layer->numbers, number);
        PUSH(arena, &layer->packed_bytes, bytes);
        total_bytes += (int64_t)sizeof(uint32_t) + bytes;
    }
    return total_bytes == layer->stored.bytes
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED,
                      "a layer's size differs from the size that was pushed: did a tool recompress "
                      "it while copying?");
}

Status listing_decode_index(Arena *arena, Bytes index, Listing *listing, Error *error) {
    SCOPED(Json) json = NULL;
    TRY(json_parse(index, "the index", &json, error));
    listing->history = json_read_succession(json_object_get(json, "history"));
    const json_t *layers = json_object_get(json, "layers");
    if (json_array_size(layers) != (size_t)listing->layers.count) {
        return FAIL(error, STATUS_DAMAGED,
                    "its index does not match the layers of its OCI manifest");
    }
    for (int i = 0; i < listing->layers.count; i++) {
        TRY(read_layer(arena, json_array_get(layers, (size_t)i), &listing->layers.items[i], error));
    }
    return STATUS_OK;
}
