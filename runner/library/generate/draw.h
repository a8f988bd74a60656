// Drawing a token on the CPU, by the steps of sampler.h. Nothing is sorted but a few tokens near
// each cut-off, and most blocks of the vocabulary are passed over by their greatest logit.
#pragma once

#include <stdint.h>

#include "base/arena.h"

typedef struct Draw Draw;

typedef struct {
    float temperature; // 0 for the likeliest token
    int32_t top_k;     // 0 for none
    float top_p;       // likewise
    float distance;    // the greatest that min-p keeps
    float uniform;
} DrawSettings;

// Working memory for a vocabulary of that size.
Draw *draw_create(Arena *arena, int64_t vocabulary);
// Where to put the logits for the next draw.
float *draw_logits(Draw *draw);
// It is negative if the logits have a NaN, or no finite greatest.
int32_t draw_token(Draw *draw, const DrawSettings *settings);
