// What `croft runner` shares with the runner inside `croft tune`.
#pragma once

#include "cli/command.h"

enum { RUNNER_JOB_SECONDS = 600 };

#define RUNNER_CACHE_BYTES (INT64_C(10) << 30)

// The "runner" of /v1/runs, for the device that the flags choose.
Status runner_describe(const Invocation *invocation, json_t **description, Error *error);
// The flags that choose the device and the farm, for the runner's own `pull` and `bench`.
TextList runner_child_flags(const Invocation *invocation);
