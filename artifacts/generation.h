// The functions that a language model's build may have beside `main`, on which the compiler and
// libcroft's generator agree.
#pragma once

#include <stdbool.h>
#include <string.h>

// An ONNX decoder, with logits for the last position only, in f32.
#define GENERATE_FUNCTION "generate"
// It chooses tokens on a GPU, as runner/library/generate/sampler.h describes. Its result is
// i32[batch]. Builds keep it, so a change to its ports needs another name.
#define SAMPLER_FUNCTION "#sample"

typedef enum {
    SAMPLER_LOGITS,    // f32[batch, length, vocabulary], of which the last position counts
    SAMPLER_SETTINGS,  // f32[batch, SAMPLER_SETTING_COUNT]
    SAMPLER_SEEN,      // i32[batch, seen]: the tokens to penalise, each once, and then -1
    SAMPLER_PENALTIES, // f32[batch, seen]: what to subtract after the repetition penalty
    // i32[rounds]: how far apart the keys lie that each round of a search tries. A search that no
    // row needs has no rounds. The keys of the first two are the bits of distances.
    SAMPLER_TOP_K_STEPS,
    SAMPLER_TOP_P_STEPS,
    SAMPLER_DRAW_STEPS,
} SamplerInput;

typedef enum {
    SAMPLER_TEMPERATURE,
    SAMPLER_TOP_K,    // 0 for none
    SAMPLER_TOP_P,    // likewise
    SAMPLER_DISTANCE, // the greatest that min-p keeps
    SAMPLER_DRAW,
    SAMPLER_REPETITION_PENALTY,
} SamplerSetting;

enum {
    SAMPLER_INPUT_COUNT = SAMPLER_DRAW_STEPS + 1,
    SAMPLER_SETTING_COUNT = SAMPLER_REPETITION_PENALTY + 1,
    SAMPLER_BRANCHES = 16,
    // A token that is further from the likeliest is never drawn. Its chance is below 2e-14.
    SAMPLER_MAX_DISTANCE = 32,
};

// Whether the default function stands in for this one, which may be NULL, where a model lacks it.
static inline bool function_is_optional(const char *name) {
    return name && strcmp(name, GENERATE_FUNCTION) == 0;
}
