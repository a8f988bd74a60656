// What the two kinds of run share: job.c's tests, and the tuning of search.c.
#pragma once

#include "tester/child.h"
#include "tester/job.h"
#include "tester/result_checks.h"
#include "values/archive.h"

typedef struct {
    const Runner *runner;
    Arena arena;
    json_int_t run, calls, seed;
    json_int_t new_tokens;                   // 0 unless the one input is a prompt
    const char *build, *baseline, *function; // `baseline` may be NULL
    int needs_baseline;                      // otherwise one that cannot be run is left out
    double max_slowdown_percent;             // negative if any will do
    json_t *input_types, *expected_types;
    json_t *agreed;      // the run whose results this one's must agree with, or null
    int shares_results;  // other runs must agree with this one
    json_int_t fetching; // the run whose parts are being fetched, or 0 for the test's own
    double lease_seconds, last_beat, deadline;
    bool lost; // the farm no longer wants it
    FileLock turn;
    TextList files; // that it made
    TextList input_flags, output_flags, baseline_output_flags;
    FetchedTensors given, agreed_results;
    NamedTensors outputs; // the files of both builds' results
    ResultChecks checks;
    Message result;
} Job;

// Sends a heartbeat if one is due. STATUS_CONFLICT if the farm no longer wants the run.
Status job_keep_lease(Job *job, Error *error);
// Adds the runner's session to `request`, which it takes over, and posts that to a route of the
// run.
Status job_post(Job *job, const char *route, json_t *request, Message *reply, Error *error);
// Flags for `count` results, whose files go with the job.
TextList job_output_flags(Job *job, const char *stem, size_t count);
// Maps the files of such flags. The tensors last as long as `files`.
Status job_read_outputs(Job *job, const TextList *flags, NamedTensors *files, TensorList *tensors,
                        Error *error);

// Both run a child until the job's deadline, and give what it printed.
Status job_pull(Job *job, const char *build, json_t **report, Error *error);
// With `calls` of 0, it times a second's worth.
Status job_bench(Job *job, const char *build, int64_t calls, const TextList *outputs,
                 json_t **report, Error *error);
