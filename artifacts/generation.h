// The functions that a language model's build may have beside `main`, on which the compiler and
// libcroft's generator agree.
#pragma once

#include <stdbool.h>
#include <string.h>

// The decoder, with logits for the last position only.
#define GENERATE_FUNCTION "generate"
// It chooses tokens on a GPU, as runner/library/generate/sampler.h describes.
#define SAMPLER_FUNCTION "sample"

// A token that is further from the likeliest is never drawn. Its chance is below 2e-14.
enum { SAMPLER_MAX_DISTANCE = 32 };

// Whether the default function stands in for this one, which may be NULL, where a model lacks it.
static inline bool function_is_optional(const char *name) {
    return name && strcmp(name, GENERATE_FUNCTION) == 0;
}
