// A worker is some slots. Each is a thread that takes a job from the farm, has its sandbox run it,
// and hands in the result with its request for the next. It only dials out, and keeps no state.
#pragma once

#include "artifacts/client.h"

typedef struct {
    FarmAddress address;
    int slots;
    double idle_seconds; // after this long with no job, it leaves
    double job_seconds;
    int64_t job_memory_bytes;
    // It belongs to the process that holds the other end of its standard input: it leaves when that
    // closes, and gives up at the first failure of the farm.
    bool tied;
} WorkerOptions;

// Returns when it has been idle, or is told to stop, or the farm refuses it. The sandboxes have
// ended by then but threads may remain, so the caller must end the process with _exit.
Status slots_run(const WorkerOptions *options, Error *error);
