// Whose builds a device accepts.
#pragma once

#include "artifacts/manifest.h"
#include "runner/cache.h"

// The caller of these two holds the lock.
Status trust_pin(const Cache *cache, const FarmKey *key, Error *error);
// Checks the signature of a manifest from the farm at `url`, or from the embedded one if that is
// NULL. A device's first farm has its key pinned; after that, the key must be a pinned one. The
// embedded farm shares the device's home, so it is always trusted, and is not that first farm.
Status trust_farm_manifest(const Cache *cache, Bytes manifest, const char *url, Error *error);
// Checks the signature of a manifest from the bundle at `path`. A bundle never pins its own key.
Status trust_bundle_manifest(const Cache *cache, Bytes manifest, const char *path, Error *error);
