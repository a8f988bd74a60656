// A runner's life: it offers one device to a farm, and takes the runs of `croft test` from it.
#pragma once

#include "artifacts/client.h"
#include "base/text_list.h"

typedef struct {
    json_t *description;   // the "runner" of /v1/runs
    TextList device_flags; // for `pull` and `bench`
    int64_t job_seconds, idle_seconds, cache_bytes;
} RunnerOptions;

// Returns once it has been idle for long enough, and counts its `runs`. At SIGTERM or SIGINT, it
// tells the farm and ends the process.
Status runner_serve(const FarmAddress *address, Client *client, const RunnerOptions *options,
                    int64_t *runs, Error *error);
