// Trying a build in a process of its own, so that a follower outlives one that crashes or hangs,
// and keeps none of its memory.
#pragma once

#include "base/text_list.h"
#include "runner/cache/pulled.h"

// Runs `croft pull --try`, which calls sample_try_build. The request's interruption ends it.
Status trial_run(const TextList *device_flags, const BuildRequest *request, const Digest *manifest,
                 Error *error);
