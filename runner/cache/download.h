// Brings objects into a device's cache, fetching only the chunks that are nowhere in it: not in a
// weight of another build, and not in what an interrupted download left.
#pragma once

#include "runner/cache/bundle.h"
#include "runner/cache/cache.h"

// The farm, the bundle or the registry to pull from.
typedef struct {
    const FarmAddress *address;
    Client *client;
    // NULL for the embedded farm, which shares the device's home and so needs no pinned key.
    const char *url;
    // Unless it is NULL, the pulling thread calls it as weights arrive.
    void (*progress)(int64_t done_bytes, int64_t total_bytes);
    Bundle *bundle; // unless it is NULL, it stands for the address, the client and the URL
    const struct Artifact *artifact; // of a registry; unless it is NULL, it stands for the client
} PullSource;

// That of its address, if it has one.
const Interruption *pull_source_interruption(const PullSource *source);

typedef LIST(const ManifestWeight *) WeightList;

// For both, `manifest` is the signed one that names them, and they add to `downloaded_bytes`.

// Reads different blobs into memory: `contents` has a place for each, and `arena` their bytes.
Status download_blobs(const PullSource *source, Bytes manifest, const DigestList *sorted,
                      Arena *arena, Bytes *contents, int64_t *downloaded_bytes, Error *error);
// Skips what the cache has. The cache is that of a Staging, which has claimed the weights.
Status download_weights(const Cache *cache, const PullSource *source, Bytes manifest,
                        const WeightList *weights, int64_t *downloaded_bytes, Error *error);
