#include "tester/pairs.h"

#include <math.h>
#include <string.h>

#include "base/median.h"

// Each process has its own luck with memory, which a few pairs may not show.
static const double LEAST_NOISE = 0.01;

void pairs_add(Pairs *pairs, double before_ms, double after_ms) {
    if (pairs->count < MOST_PAIRS && before_ms > 0) {
        pairs->before_ms[pairs->count] = before_ms;
        pairs->after_ms[pairs->count++] = after_ms;
    }
}

Comparison pairs_compare(const Pairs *pairs) {
    int count = pairs->count;
    if (count == 0) {
        return (Comparison){0};
    }
    double ratios[MOST_PAIRS] = {0};
    double least_before = INFINITY;
    double least_after = INFINITY;
    int losses = 0;
    for (int i = 0; i < count; i++) {
        ratios[i] = pairs->after_ms[i] / pairs->before_ms[i];
        least_before = fmin(least_before, pairs->before_ms[i]);
        least_after = fmin(least_after, pairs->after_ms[i]);
        losses += ratios[i] >= 1;
    }
    double ratio = sort_for_median(ratios, count);
    double deviation = 0;
    for (int i = 0; i < count; i++) {
        deviation += fabs(ratios[i] - ratio) / count;
    }
    // About two standard errors of the median.
    double noise = fmax(3 * deviation / sqrt(count), LEAST_NOISE);
    double before[MOST_PAIRS];
    memcpy(before, pairs->before_ms, sizeof before);
    double before_ms = sort_for_median(before, count);
    return (Comparison){before_ms, before_ms * ratio,
                        count >= LEAST_PAIRS && 1 - ratio > noise && losses <= count / 4 &&
                            least_after < least_before};
}
