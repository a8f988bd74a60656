// How long queued work may take. A GPU's watchdog resets the device when one submission runs too
// long, so the queue submits before its estimate passes a quarter of that.
//
// Estimates are upper bounds. Each kernel starts at the cost of a very slow GPU. It cannot have
// taken longer than a whole submission that it was in, so each submission may tighten its bound.
#pragma once

#include <stdbool.h>

typedef struct {
    double submission_seconds;
    int least_tiles; // of a part of a dispatch: the GPU runs so many at once, so fewer end no
                     // sooner
} Pace;

Pace pace_of(bool is_integrated);

// Of one kernel, or of copies. Its work has any unit that time grows in step with.
typedef struct Cost Cost;
struct Cost {
    double seconds_per_work;
    bool has_run;
    double queued_work;
    Cost *next; // among those with queued work
};

// For work that is counted in tiles times loop trips. A trip runs at most the whole kernel.
Cost cost_of_kernel(double invocations, double instructions);
// For work that is counted in bytes.
Cost cost_of_copies(void);

// The work of one submission. Start it as {0}.
typedef struct {
    Cost *costs;
    double seconds;
} Estimate;

void estimate_add(Estimate *estimate, Cost *cost, double work);
// Learns from the time that the work took, and starts afresh. `seconds` is 0 if it did not run.
void estimate_update(Estimate *estimate, double seconds);
