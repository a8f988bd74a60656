// A small seeded generator, which gives the same numbers everywhere.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

// SplitMix64.
static inline uint64_t random_bits(Random *random) {
    uint64_t bits = random->state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

static inline int random_below(Random *random, int64_t count) {
    return (int)(random_bits(random) % (uint64_t)count);
}

static inline double random_between(Random *random, double low, double high) {
    return low + ((high - low) * (double)(random_bits(random) >> 11) * 0x1p-53);
}
