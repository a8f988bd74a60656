// One run of a test that tunes, on a runner: see artifacts/tuning.h.
//
// A trial has the next alternative of every executable at once, and its profile times them all. The
// best of each are then timed again, in turn with the cost model's. Every timing goes to the farm
// as soon as it is taken, so a run that starts again goes on where it was.
#pragma once

#include "tester/job_state.h"

// `fields` is the farm's job.
Status search_run(Job *job, json_t *fields, Error *error);
