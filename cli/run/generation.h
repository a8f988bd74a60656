// A language model that continues the command's prompts, all together, through libcroft's
// generator.
#pragma once

#include "cli/prompts.h"
#include "runner/library/croft.h"

#define SAMPLING_FLAGS                                                                  \
    (FLAG_BIT(NEW_TOKENS) | FLAG_BIT(TEMPERATURE) | FLAG_BIT(TOP_K) | FLAG_BIT(TOP_P) | \
     FLAG_BIT(MIN_P) | FLAG_BIT(REPETITION_PENALTY) | FLAG_BIT(PRESENCE_PENALTY) |      \
     FLAG_BIT(FREQUENCY_PENALTY) | FLAG_BIT(SEED) | FLAG_BIT(CONTEXT))

// Start it as {0}.
typedef struct {
    Arena *arena;
    CroftFiles files; // the model's
    Prompts prompts;
    CroftGenerator *generator;
    CroftSampling sampling;
    // The outcome of the last run.
    Prompt *new_tokens; // for each prompt
    HostTensor logits;  // after the prompt; with several, a row for each
    bool wants_logits;
    CroftGeneratorFacts at_start, at_stop; // of timing
} Generation;

// STATUS_USAGE for a flag of sampling with no prompt.
Status generation_check_flags(const Invocation *invocation, Error *error);
// Reads the prompts and the flags of sampling. Unless it `stops`, no token ends a sequence.
Status generation_open(Generation *generation, const Invocation *invocation, CroftModel *model,
                       bool stops, Error *error);
// It reuses nothing of an earlier run.
Status generation_run(Generation *generation, Error *error);
// The rates are of the runs between these two, which do nothing to one that is not open.
void generation_start_timing(Generation *generation);
void generation_stop_timing(Generation *generation);
// The new tokens of all sequences count. A sequence's first comes with its prompt, and does not.
json_t *generation_rates(const Generation *generation);
void generation_print_rates(const Generation *generation, FILE *stream);
void Generation_release(Generation *generation);
