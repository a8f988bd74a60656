// Whether one thing is faster than another, from timings that were taken in turn.
#pragma once

#include <stdbool.h>

enum { LEAST_PAIRS = 3, MOST_PAIRS = 9 };

// Start it as {0}.
typedef struct {
    int count;
    double before_ms[MOST_PAIRS], after_ms[MOST_PAIRS];
} Pairs;

typedef struct {
    double before_ms; // the median
    double after_ms;  // that, times the median of the pairs' ratios
    // It gains more than the pairs differ among themselves, gains in three pairs of four, and has
    // the least time of all.
    bool wins;
} Comparison;

void pairs_add(Pairs *pairs, double before_ms, double after_ms);
// Fewer than LEAST_PAIRS never win.
Comparison pairs_compare(const Pairs *pairs);
