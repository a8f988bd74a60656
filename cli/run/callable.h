// One function of a model's file or of a build, on the chosen device, with the inputs that the
// flags give it: what `run`, `generate` and `bench` call. Given prompts, a call is a whole
// generation, whose one result is the logits after them.
#pragma once

#include "cli/device_choice.h"
#include "cli/model_choice.h"
#include "cli/run/generation.h"
#include "cli/run/library_call.h"
#include "cli/run/reference_call.h"
#include "values/feeds.h"

// The flags that callable_open reads, and those of them that repeat.
#define RUN_FLAGS                                                                     \
    (VALUE_LISTS | MODEL_FLAGS | DEVICE_FLAGS | FLAG_BIT(FARM) | FLAG_BIT(FUNCTION) | \
     FLAG_BIT(TOLERANCE) | FLAG_BIT(SEED) | FLAG_BIT(TRACE) | FLAG_BIT(GUARD_PAGES))
#define RUN_LISTS (MODEL_LISTS | VALUE_LISTS)
#define VALUE_LISTS                                                              \
    (FLAG_BIT(INFEED) | FLAG_BIT(OUTFEED) | FLAG_BIT(INPUT) | FLAG_BIT(OUTPUT) | \
     FLAG_BIT(EXPECTED_OUTPUT))

// Start it as {0}, or with its first two members, and do not move it.
typedef struct {
    bool copies_weights; // see CroftOptions
    bool stops;          // see generation_open
    const Invocation *invocation;
    DeviceChoice choice;
    ModelFile file;
    // One of these two runs.
    LibraryCall library;
    ReferenceModel reference;
    Generation generation; // with the library's model, if there are prompts
    int64_t build;         // 0 for a file
    const char *target;    // "reference" for that device
    NamedTypes input_types;
    NamedTypes result_types;
    Seed seed;         // of every call
    CallValues values; // of the ports that are not feeds
    Feeds feeds;
    HostTensor *results; // see callable_fetch_results
} Callable;

// Compiles the first operand if it is a model's file, and pulls it if it is a reference and the
// device is behind. If the farm fails, it warns and takes what was pulled before.
Status callable_open(Callable *callable, const Invocation *invocation, Error *error);
// A first call, which --trace prints, and after which the files must not have changed. It fetches
// its results.
Status callable_call_first(Callable *callable, Error *error);
Status callable_call_again(Callable *callable, Error *error);
// Later calls find their inputs on the device, and leave their results there.
Status callable_keep_on_device(Callable *callable, Error *error);
// Sets `results` to those of the last call.
Status callable_fetch_results(Callable *callable, Error *error);
void Callable_release(Callable *callable);
