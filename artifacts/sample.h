// A build's sample: inputs that a device runs the build on before it switches to it. It travels as
// one of the build's files.
//
//   sample = a message whose JSON is {"function": NAME, "inputs": [TYPE...]}, with the elements of
//            each input attached
#pragma once

#include "artifacts/manifest.h"
#include "base/value.h"

#define SAMPLE_FILE MANIFEST_OWN_FOLDER "sample"

enum { SAMPLE_LIMIT_BYTES = 256 << 20 };

// Start it as {0}.
typedef struct {
    Arena arena;
    const char *function;
    LIST(NamedTensor) inputs; // in the function's order, with no names
} Sample;

Status sample_encode(const char *function, const HostTensor *inputs, int count, Buffer *bytes,
                     Error *error);
// The sample does not point into `bytes`.
Status sample_decode(Bytes bytes, Sample *sample, Error *error);
void Sample_release(Sample *sample);
