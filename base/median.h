// The median of some timings.
#pragma once

#include <stdlib.h>

static inline int compare_doubles(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

// Sorts the numbers in place. 0 if there are none.
static inline double sort_for_median(double *numbers, int count) {
    if (count == 0) {
        return 0;
    }
    qsort(numbers, (size_t)count, sizeof *numbers, compare_doubles);
    return (numbers[(count - 1) / 2] + numbers[count / 2]) / 2;
}
