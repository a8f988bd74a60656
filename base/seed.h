// Where the random numbers of one call of a model come from.
#pragma once

#include <stdbool.h>

#include "base/random.h"

// {0} is a call that draws other numbers in every run.
typedef struct {
    bool chosen;     // by the user
    uint64_t number; // that was chosen, or 0
    uint64_t call;   // how many came before it
    uint64_t drawn;  // stands for `number` if none was chosen; 0 until it is first needed
} Seed;

// Ops that state a seed of their own use the last two words, which are the same in every run.
enum { SEED_WORD_FRESH = 0, SEED_WORD_STATED = 2 };

// A word is no larger, so that it is a size on every device.
enum { SEED_WORD_MAX = (1 << 30) - 1 };

// `seed` is the call's own copy. A word stays the same throughout it, since a loop may run twice.
static inline int64_t seed_word(Seed *seed, int64_t word) {
    bool is_fresh = !seed->chosen && word < SEED_WORD_STATED;
    if (is_fresh && !seed->drawn) {
        seed->drawn = (uint64_t)random_integer() | 1;
    }
    const uint64_t parts[] = {is_fresh ? seed->drawn : seed->number, seed->call, (uint64_t)word};
    uint64_t bits = 0;
    for (int i = 0; i < 3; i++) { // SplitMix64
        bits += parts[i] + 0x9E3779B97F4A7C15U;
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
        bits ^= bits >> 31;
    }
    return (int64_t)(bits & SEED_WORD_MAX);
}
