#include "tester/pairs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Each process has its own luck with memory, which a few pairs may not show.
static const double LEAST_NOISE = 0.01;

void pairs_add(Pairs *pairs, double before_ms, double after_ms) {
    if (pairs->count < MOST_PAIRS && before_ms > 0) {
        pairs->before_ms[pairs->count] = before_ms;
        pairs->after_ms[pairs->count++] = after_ms;
    }
}

static int compare_numbers(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

static double median(const double *numbers, int count) {
    double sorted[MOST_PAIRS];
    memcpy(sorted, numbers, (size_t)count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_numbers);
    return (sorted[count / 2] + sorted[(count - 1) / 2]) / 2;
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
    double ratio = median(ratios, count);
    double deviation = 0;
    for (int i = 0; i < count; i++) {
        deviation += fabs(ratios[i] - ratio) / count;
    }
    // About two standard errors of the median.
    double noise = fmax(3 * deviation / sqrt(count), LEAST_NOISE);
    double before_ms = median(pairs->before_ms, count);
    return (Comparison){before_ms, before_ms * ratio,
                        count >= LEAST_PAIRS && 1 - ratio > noise && losses <= count / 4 &&
                            least_after < least_before};
}
