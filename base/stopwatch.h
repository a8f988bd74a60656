// A clock for measuring how long something takes.
#pragma once

#include <time.h>

// Seconds since some fixed moment. It never goes back.
static inline double stopwatch_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}
