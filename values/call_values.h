// The --input, --output and --expected_output flags, matched with a function's inputs and results.
#pragma once

#include "base/text_list.h"
#include "values/archive.h"
#include "values/ports.h"

// As the user spells them.
typedef struct {
    TextList inputs, outputs, expected;
    const char *tolerance;   // NULL for what suits each result
    bool has_weights;        // a checkpoint was given, so none is suggested for missing inputs
    const char *inputs_flag; // for messages; NULL for --input
} CallTexts;

// The values of one flag, before they are matched with ports.
typedef struct {
    NamedTensors tensors;
    LIST(int) archived; // the numbers of those that came from an archive
    bool is_parsed;
} GivenValues;

// Start it as {0}.
typedef struct {
    GivenValues given_inputs, given_results;
    HostTensor *inputs;
    // For each result; NULL where the flags give none.
    const HostTensor **expected;
    const char **output_paths;
    double tolerance; // negative for what suits each result
} CallValues;

// JAX names the leaves of a tree of parameters by their paths, such as params['dense'].kernel.
bool name_looks_like_weight(const char *name);

// Reads `given_inputs` ahead of call_values_read, for a model whose ports depend on them.
Status call_values_parse_inputs(CallValues *values, Arena *arena, TextList texts, Error *error);
// A value with a name goes to the input or result of that name, and the others fill the rest in
// order. Every input must get one, of its type.
Status call_values_read(CallValues *values, Arena *arena, const CallTexts *given,
                        const NamedTypes *inputs, const NamedTypes *results, Error *error);
// Checks the results that are expected, and writes those that have a file even if that fails.
Status call_values_deliver(const CallValues *values, const HostTensor *results, int count,
                           Error *error);
void CallValues_release(CallValues *values);
