// The --input, --output and --expected_output flags, matched with a function's inputs and results.
#pragma once

#include "cli/command.h"
#include "values/archive.h"
#include "values/ports.h"

// Start it as {0}.
typedef struct {
    Values given_inputs, given_results;
    HostTensor *inputs;
    // For each result; NULL where the flags give none.
    const HostTensor **expected;
    const char **output_paths;
    double tolerance; // negative for what suits each result
} RunValues;

// JAX names the leaves of a tree of parameters by their paths, such as params['dense'].kernel.
bool name_looks_like_weight(const char *name);

// A value with a name goes to the input or result of that name, and the others fill the rest in
// order. Every input must get one, of its type.
Status run_values_read(RunValues *values, const Invocation *invocation, const NamedTypes *inputs,
                       const NamedTypes *results, Error *error);
// Checks the results that are expected, and writes those that have a file even if that fails.
Status run_values_deliver(const RunValues *values, const HostTensor *results, int count,
                          Error *error);
void RunValues_release(RunValues *values);
