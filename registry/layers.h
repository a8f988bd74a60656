// How a build's blobs are grouped into layers, and the documents that list those. docs/formats.md
// has the layout.
#pragma once

#include "artifacts/batch.h"
#include "registry/repository.h"
#include "registry/succession.h"

// Registries bound the size of a manifest, and so a large model has larger layers.
enum { LAYER_LIMIT = 4096 };

// A layer is laid out as a batch's reply: each blob's size in 32 bits, and its packed bytes.
typedef struct {
    Digest key; // of the digests of its blobs, so it is known before any of them is read
    LIST(int) numbers;
    LIST(int64_t) packed_bytes;
    Descriptor stored;
} Layer;

typedef LIST(Layer) Layers;

// Sets the keys and the numbers. The grouping of weights follows from their names and sizes alone,
// so a retrained tensor changes only the layers that hold it.
Status layers_plan(Arena *arena, const Manifest *manifest, const Batch *all, Layers *layers,
                   Error *error);

// What an OCI manifest names.
typedef struct {
    Descriptor index;  // its config: the blobs of each layer
    Descriptor answer; // its first layer: the farm's signed answer and manifest
    Layers layers;     // the others
    // In the index: where a device stands that has pulled every push to this tag. Only `push` reads
    // it, to warn.
    Succession history;
} Listing;

Status listing_encode_index(const Listing *listing, Buffer *index, Error *error);
// The build's name and number are only for people who look at the registry.
Status listing_encode(const Listing *listing, const Manifest *manifest, Buffer *text, Error *error);
// Sets the descriptors. STATUS_INVALID if the manifest is that of something else than a build.
Status listing_decode(Arena *arena, Bytes text, Listing *listing, Error *error);
// Sets the rest. Nobody has signed it, so it only says where to look.
Status listing_decode_index(Arena *arena, Bytes index, Listing *listing, Error *error);
