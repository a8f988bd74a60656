// Rotary position embedding, which turns pairs of a head's features.
#pragma once

#include "compiler/import/decompose/builder.h"

typedef struct {
    Tensor *heads; // [batch, heads, time, features]
    // A pair is two neighbours. Otherwise it has one feature from each half of those that turn.
    bool interleaved;
    Shape domain;
    const Expr *place[3]; // over its indices: the batch, the time and the pair
} Rotary;

// The first 2 * `pairs` features turn, and the others stay.
Rotary build_rotary_begin(Builder *builder, Tensor *heads, const Expr *pairs, bool interleaved);
// The cosine and the sine are those at `place`, in at least 32 bits.
Tensor *build_rotary_end(Builder *builder, const Rotary *rotary, const Expr *cosine,
                         const Expr *sine);
