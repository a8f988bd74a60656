// A runner's life: it offers one device to a farm, and takes the runs of `croft test` from it.
#pragma once

#include "artifacts/client.h"
#include "base/text_list.h"

typedef struct {
    json_t *description;   // the "runner" of /v1/runs
    TextList device_flags; // for `pull` and `bench`
    int64_t job_seconds, idle_seconds, cache_bytes;
} RunnerOptions;

// A runner on a thread of this process, for its embedded farm. Its children pull into this
// machine's own cache.
typedef struct LocalRunner LocalRunner;
typedef LocalRunner *OpenLocalRunner;

// The farm knows it once this returns. The address and the options outlive it.
Status local_runner_start(const FarmAddress *address, const RunnerOptions *options,
                          LocalRunner **runner, Error *error);
// Waits for the run that it has, if any.
void OpenLocalRunner_release(OpenLocalRunner *runner);

// Returns once it has been idle for long enough, and counts its `runs`. At SIGTERM or SIGINT, it
// tells the farm and ends the process.
Status runner_serve(const FarmAddress *address, Client *client, const RunnerOptions *options,
                    int64_t *runs, Error *error);
