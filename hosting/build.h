// A build that is loaded for serving, and the calls that answer its requests.
#pragma once

#include "hosting/protocol/request.h"
#include "runner/library/private.h"

typedef struct {
    Arena arena;
    CroftModel *model;
    Interface interface;
} HostedBuild;

// Opens a pulled reference or a bundle, and runs its sample if it has one. `function` and `forced`
// may be NULL. It sets `opened`, even if it fails. No message holds a value of a tensor.
Status hosted_build_open(CroftDevice *device, const char *source, const char *function,
                         const Target *forced, HostedBuild **opened, Error *error);
// `build` may be NULL.
void hosted_build_close(HostedBuild *build);

// A request on its way through a build. Start it as {0}.
typedef struct {
    InferenceRequest request;
    int64_t rows;      // 0 if it must be called alone
    int64_t row_bytes; // of its inputs that have rows, which stands for the work that it takes
    // What a call leaves.
    LIST(NamedTensor) results; // for each output; only the wanted ones are filled in
    Error outcome;             // STATUS_INVALID if the model refused its inputs
    double call_seconds;       // of the call that answered it
} Inference;

// Parses the request, and gets it ready for a call.
Status inference_prepare(const HostedBuild *build, Bytes body, const char *json_length,
                         Inference *inference, Error *error);
// Whether they can share a call.
bool inferences_fit(const HostedBuild *build, const Inference *a, const Inference *b);
void Inference_release(Inference *inference);

typedef struct {
    int64_t calls;     // that succeeded
    int64_t rows;      // in those; a request that is called alone counts as one
    int64_t row_bytes; // likewise: see Inference
    double seconds;
} CallCounts;

// Gives each of the inferences, which fit each other, its outcome. They share one call if that
// succeeds, and none fails for another's fault. It adds to `counts`.
void hosted_build_call(const HostedBuild *build, Inference *const *inferences, int count,
                       CallCounts *counts);
