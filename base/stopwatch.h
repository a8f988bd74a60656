// Clocks: a stopwatch for how long something takes, and the time of day for history.
#pragma once

#include <time.h>

// Seconds since some fixed moment. It never goes back.
static inline double stopwatch_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

// Seconds since 1970.
static inline double time_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

// A reading of the stopwatch, which is CLOCK_MONOTONIC, or a length of time.
static inline struct timespec timespec_of_seconds(double seconds) {
    time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}
