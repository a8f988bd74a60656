// Where the random numbers of one call of a model come from.
#pragma once

#include <stdbool.h>

#include "base/random.h"

// {0} is a call that draws other numbers in every run.
typedef struct {
    bool chosen;     // by the user
    uint64_t number; // that was chosen, or 0
    uint64_t call;   // how many came before it
} Seed;

// Ops that state a seed of their own use the last two words, which are the same in every run.
enum { SEED_WORD_FRESH = 0, SEED_WORD_STATED = 2 };

// A word is no larger, so that it is a size on every device.
enum { SEED_WORD_MAX = (1 << 30) - 1 };

static inline int64_t seed_word(const Seed *seed, int64_t word) {
    if (!seed->chosen && word < SEED_WORD_STATED) {
        return random_integer() & SEED_WORD_MAX;
    }
    const uint64_t parts[] = {seed->number, seed->call, (uint64_t)word};
    uint64_t bits = 0;
    for (int i = 0; i < 3; i++) { // SplitMix64
        bits += parts[i] + 0x9E3779B97F4A7C15U;
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
        bits ^= bits >> 31;
    }
    return (int64_t)(bits & SEED_WORD_MAX);
}
