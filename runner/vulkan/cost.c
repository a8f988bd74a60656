#include "runner/vulkan/cost.h"

// Both are below what the smallest GPUs reach.
static const double SLOWEST_INSTRUCTIONS_PER_SECOND = 1e10;
static const double SLOWEST_BYTES_PER_SECOND = 1e9;

// A bound that moved with each call's noise would move the cuts between submissions, which would
// then have to be recorded again.
static const double LEAST_GAIN = 1.25;

// A shorter submission says more about the host's delays than about the device.
static const double TELLING_SECONDS = 0.06;

// The watchdog of amdgpu allows 2 s. Those of Mali's panfrost and Adreno's msm allow 0.5 s, and
// such a GPU may have a single core.
Pace pace_of(bool is_integrated) {
    return is_integrated ? (Pace){0.125, 1} : (Pace){0.5, 32};
}

Cost cost_of_kernel(double invocations, double instructions) {
    return (Cost){invocations * instructions / SLOWEST_INSTRUCTIONS_PER_SECOND};
}

Cost cost_of_copies(void) {
    return (Cost){1 / SLOWEST_BYTES_PER_SECOND, .has_run = true};
}

void estimate_add(Estimate *estimate, Cost *cost, double work) {
    if (cost->queued_work == 0) {
        cost->next = estimate->costs;
        estimate->costs = cost;
    }
    cost->queued_work += work;
    estimate->seconds += work * cost->seconds_per_work;
}

// The device has become slower, or a kernel's work is not what its counts say. Some drivers finish
// compiling a kernel as it first runs, and that time is no sign of either.
static bool was_underestimated(const Estimate *estimate, double seconds) {
    bool all_have_run = true;
    for (const Cost *cost = estimate->costs; cost; cost = cost->next) {
        all_have_run &= cost->has_run;
    }
    return all_have_run && seconds > estimate->seconds && seconds > TELLING_SECONDS;
}

void estimate_update(Estimate *estimate, double seconds) {
    bool slows = was_underestimated(estimate, seconds);
    for (Cost *cost = estimate->costs; cost; cost = cost->next) {
        double bound = seconds / cost->queued_work;
        if (slows) {
            cost->seconds_per_work *= seconds / estimate->seconds;
        } else if (seconds > 0 && bound * LEAST_GAIN < cost->seconds_per_work) {
            cost->seconds_per_work = bound;
        }
        cost->has_run |= seconds > 0;
        cost->queued_work = 0;
    }
    *estimate = (Estimate){0};
}
