// The health of the devices in a rollout's stage. Each kind of device is judged apart, so that a
// fault on a rare one is not lost among the others. Only watchers count: other devices do not
// report.
#pragma once

#include "coordinator/rollouts.h"

typedef struct {
    int64_t devices;      // in the stage
    int64_t updated;      // that run the build, and are well
    int64_t waiting;      // that have yet to take it
    int64_t unheard;      // that run it, and have not answered the roll call
    const char *fault;    // why the rollout must halt; or NULL
    const char *slowness; // the same, for when the stage has soaked
} Survey;

// No device is held to be silent or stuck for the time before `listening_since`. The texts live in
// `arena`.
Survey rollout_survey(Database *index, const Rollout *rollout, double listening_since, double now,
                      Arena *arena);
// Adds a canary to the stage for each kind of device that it lacks. Returns whether the tag has any
// watcher.
bool rollout_choose_canaries(Database *index, const Rollout *rollout, Stage *stage, double now,
                             Arena *arena);
