// Choosing each sequence's next token from its logits, where those are: here on the CPU, and on a
// GPU with the build's function SAMPLER_FUNCTION, which follows the same steps.
//
// Penalties come first. A token's distance is then how far its logit is below the greatest, over
// the temperature, and its weight is exp(-distance). Top-k, top-p and min-p each keep the tokens
// within some distance, and the draw picks among those in order of token.
#pragma once

#include "runner/library/generate/draw.h"
#include "runner/library/state.h"

// A token that the sequence holds.
typedef struct {
    int32_t token;
    int32_t new_count; // how often it was generated
} SeenToken;

// What the choice of one sequence's next token depends on.
typedef struct {
    const CroftSampling *sampling;
    const SeenToken *seen; // each once; none if there is no penalty
    int seen_count;
    float draw;    // uniform, above 0 and below 1
    float *logits; // NULL, or where to copy them as the model gave them
    int32_t token; // the outcome; negative if the logits are NaN, or have no finite greatest
} Choice;

// Start it as {0}.
typedef struct {
    Arena arena;
    Draw *draw;
    CroftModel *gpu_function; // NULL if logits are read on the host
    Buffer fetched;
    Buffer settings, seen, penalties, tokens; // the GPU's inputs and result
} Sampler;

// `model` must outlive it.
Status sampler_open(Sampler *sampler, const CroftModel *model, int64_t vocabulary, Error *error);
// There is a choice for each row of the logits, and it goes by the row's last position.
Status sampler_choose(Sampler *sampler, const CroftTensor *logits, Choice *choices, Error *error);
void Sampler_release(Sampler *sampler);
