// Arithmetic on sizes.
#pragma once

#include <stdint.h>

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

// The divisor is positive in all of these.
static inline int64_t floor_divide(int64_t a, int64_t b) {
    return (a / b) - (a % b < 0);
}

static inline int64_t floor_modulo(int64_t a, int64_t b) {
    return (a % b) + (a % b < 0 ? b : 0);
}

static inline int64_t ceil_divide(int64_t a, int64_t b) {
    return (a / b) + (a % b > 0);
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return ceil_divide(a, b) * b;
}
