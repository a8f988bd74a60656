// Taking a farm's signed answer from a registry, which has only what was pushed to it.
#pragma once

#include "registry/artifact.h"
#include "runner/cache/cache.h"

// Appends the manifest, if a pinned key has signed the answer and that leads forward from the last
// one that the device took there. It notes the move, and takes the lock.
Status registry_answer_take(const Cache *cache, const Artifact *artifact, Buffer *manifest,
                            Error *error);
