// How long queued work may take. A GPU's watchdog resets the device when one submission runs too
// long, which on amdgpu is 2 s, so the queue submits before its estimate passes SUBMISSION_SECONDS.
//
// Estimates are upper bounds. Each kernel starts at the pace of a very slow GPU. It cannot have
// taken longer than a whole submission that it was in, so each submission may tighten its bound.
#pragma once

#include <stdbool.h>

static const double SUBMISSION_SECONDS = 0.5;

// Of one kernel, or of copies. Its work has any unit that time grows in step with.
typedef struct Pace Pace;
struct Pace {
    double seconds_per_work;
    bool has_run;
    double queued_work;
    Pace *next; // among those with queued work
};

// For work that is counted in tiles times loop trips. A trip runs at most the whole kernel.
Pace pace_of_kernel(double invocations, double instructions);
// For work that is counted in bytes.
Pace pace_of_copies(void);

// The work of one submission. Start it as {0}.
typedef struct {
    Pace *paces;
    double seconds;
} Estimate;

void estimate_add(Estimate *estimate, Pace *pace, double work);
// Learns from the time that the work took, and starts afresh. `seconds` is 0 if it did not run.
void estimate_settle(Estimate *estimate, double seconds);
