// Trying a build on a device before anything depends on it.
#pragma once

#include "artifacts/sample.h"
#include "runner/cache/pulled.h"

// Loads the build of that manifest, which the cache holds for the request's device, and runs its
// sample if it has one. It takes no lock, and leaves nothing loaded. No message holds a value that
// the model read or computed, so a farm may be told. The reference device tries nothing.
Status sample_try_build(const BuildRequest *request, const Digest *manifest, Error *error);
// Rewrites the failure of a sample's call in that way, and returns the error's status.
Status sample_explain_failure(Error *error);
// Fails if a result has a NaN, or only infinities, although the sample's inputs are finite.
Status sample_check_result(const Sample *sample, const HostTensor *result, int number,
                           Error *error);
