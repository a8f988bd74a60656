// The coordinator's background thread. It requeues the jobs of workers that died or stopped
// responding, ends builds that have no worker or owner left, and advances rollouts.
#pragma once

#include "coordinator/state.h"

Status housekeeping_start(Coordinator *coordinator, Error *error);
// An embedded coordinator's builds end here.
void housekeeping_stop(Coordinator *coordinator);
