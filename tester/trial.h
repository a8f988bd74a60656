// A trial: the model that is being tuned, compiled with some schedules. It is timed whole, in a
// child process, so each kernel finds the caches as the model leaves them, and one that crashes
// or hangs takes down nothing else.
#pragma once

#include "artifacts/plan.h"
#include "artifacts/recipe.h"
#include "tester/job_state.h"

// What the trials of one run share. Start it with its first member.
typedef struct {
    Job *job;
    const char *target;
    const char *function;
    Digest given_plan; // the one that the build has for this hardware
    int64_t calls;     // of each sample; 0 until the first
    double longest_seconds;
} TrialBench;

// Pulls the build, and finds its target.
Status trial_bench_open(TrialBench *bench, Error *error);

// Start it as {0}.
typedef struct {
    TrialBench *bench;
    Arena arena;
    const char *reference;
    Plan plan;
    Digest plan_digest;
    Digest passes;  // the key of the decisions of the passes
    Message status; // the farm's status of its build
} Trial;

Status trial_build(TrialBench *bench, RecipeSchedules schedules, Trial *trial, Error *error);
// Whether an executable with this key took the record that it was given.
bool trial_took(const Trial *trial, const Digest *key);
// Those that its schedules asked to have listed, best guess first. They live in `arena`.
TextList trial_alternatives(const Trial *trial, const Digest *key, Arena *arena);
// Removes it from the device's cache.
void Trial_release(Trial *trial);

typedef struct {
    Digest key;
    double dispatches, ms; // in one call
} KernelSample;

// It lives in the job's arena.
typedef struct {
    double ms;      // the median call's
    bool disturbed; // a CPU's threads had to wait for other work
    LIST(KernelSample) kernels;
} TrialSample;

typedef enum {
    RESULTS_IGNORED,
    RESULTS_KEPT,    // as those that later trials must agree with; this comes first
    RESULTS_CHECKED, // against those
} ResultUse;

Status trial_sample(const Trial *trial, ResultUse use, TrialSample *sample, Error *error);
// The time of the executables that have this key.
double sample_kernel_ms(const TrialSample *sample, const Digest *key);
// The time of the executables that `other` does not run, or not as often.
double sample_own_ms(const TrialSample *sample, const TrialSample *other);
