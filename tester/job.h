// One run of a test, on a runner. Pulling and timing happen in child processes, so that a model
// that crashes or never ends costs the runner nothing, and so that its memory can be measured.
#pragma once

#include "artifacts/client.h"
#include "base/text_list.h"

typedef struct {
    Client *client;
    Digest session;
    const char *home;      // of its children: apart from what the device itself has pulled
    TextList device_flags; // for `pull` and `bench`
    int64_t job_seconds;
    const char *hardware;
    bool is_quiet; // it leaves failures to the test's client to tell
} Runner;

// Does the job of a reply to /v1/runs, and hands in its measurements or its failure. A failure here
// is the farm's, and not the job's.
Status runner_do_job(const Runner *runner, const Message *offer, Error *error);
