#include "runner/vulkan/pace.h"

// Both are below what the smallest GPUs reach.
static const double SLOWEST_INSTRUCTIONS_PER_SECOND = 1e10;
static const double SLOWEST_BYTES_PER_SECOND = 1e9;

// A bound that moved with each call's noise would move the cuts between submissions, which would
// then have to be recorded again.
static const double LEAST_GAIN = 1.25;

// A shorter submission says more about the host's delays than about the device.
static const double TELLING_SECONDS = SUBMISSION_SECONDS / 8;

Pace pace_of_kernel(double invocations, double instructions) {
    return (Pace){invocations * instructions / SLOWEST_INSTRUCTIONS_PER_SECOND};
}

Pace pace_of_copies(void) {
    return (Pace){1 / SLOWEST_BYTES_PER_SECOND, .has_run = true};
}

void estimate_add(Estimate *estimate, Pace *pace, double work) {
    if (pace->queued_work == 0) {
        pace->next = estimate->paces;
        estimate->paces = pace;
    }
    pace->queued_work += work;
    estimate->seconds += work * pace->seconds_per_work;
}

// The device has become slower, or a kernel's work is not what its counts say. Some drivers finish
// compiling a kernel as it first runs, and that time is no sign of either.
static bool was_too_hopeful(const Estimate *estimate, double seconds) {
    bool all_have_run = true;
    for (const Pace *pace = estimate->paces; pace; pace = pace->next) {
        all_have_run &= pace->has_run;
    }
    return all_have_run && seconds > estimate->seconds && seconds > TELLING_SECONDS;
}

void estimate_settle(Estimate *estimate, double seconds) {
    bool slows = was_too_hopeful(estimate, seconds);
    for (Pace *pace = estimate->paces; pace; pace = pace->next) {
        double bound = seconds / pace->queued_work;
        if (slows) {
            pace->seconds_per_work *= seconds / estimate->seconds;
        } else if (seconds > 0 && bound * LEAST_GAIN < pace->seconds_per_work) {
            pace->seconds_per_work = bound;
        }
        pace->has_run |= seconds > 0;
        pace->queued_work = 0;
    }
    *estimate = (Estimate){0};
}
