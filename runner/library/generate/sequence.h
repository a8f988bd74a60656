// One sequence of a generator: its tokens, how it samples, and when it ends.
#pragma once

#include "runner/library/generate/sampler.h"

typedef struct Sequence Sequence;

struct Sequence {
    Arena arena;
    int64_t id;
    CroftSampling sampling;
    LIST(int32_t) tokens; // the prompt, and then the new ones
    int prompt_count;
    LIST(SeenToken) seen; // if it has a penalty
    float *logits;        // the caller's memory for those after the prompt, or NULL
    Sequence *next;       // among those that wait
};

// Checks and copies what the caller gave. Release the sequence even after a failure.
Status sequence_create(const CroftRequest *request, const CroftGeneratorFacts *facts,
                       Sequence **sequence, Error *error);
Choice sequence_choice(const Sequence *sequence);
CroftEnding sequence_append(Sequence *sequence, int32_t token, int64_t context);
// `sequence` may be NULL.
void sequence_release(Sequence *sequence);
