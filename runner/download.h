// Brings objects into a device's cache, fetching only the chunks that are nowhere in it: not in a
// weight of another build, and not in what an interrupted download left.
#pragma once

#include "runner/bundle.h"
#include "runner/cache.h"

// The farm or the bundle to pull from.
typedef struct {
    const FarmAddress *address;
    Client *client;
    // NULL for the embedded farm, which shares the device's home and so needs no pinned key.
    const char *url;
    // Unless it is NULL, the pulling thread calls it as weights arrive.
    void (*progress)(int64_t done_bytes, int64_t total_bytes);
    Bundle *bundle; // unless it is NULL, it stands for the address, the client and the URL
} PullSource;

// That of its address, if it has one.
const Interruption *pull_source_interruption(const PullSource *source);

typedef LIST(const ManifestWeight *) WeightList;

// `manifest` is the signed one that names them. Each skips what the cache has, and adds to
// `downloaded_bytes`. The cache is that of a Staging, which has claimed the objects.
Status download_blobs(const Cache *cache, const PullSource *source, Bytes manifest,
                      const DigestList *blobs, int64_t *downloaded_bytes, Error *error);
Status download_weights(const Cache *cache, const PullSource *source, Bytes manifest,
                        const WeightList *weights, int64_t *downloaded_bytes, Error *error);
