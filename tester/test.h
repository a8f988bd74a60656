// A test as its client sees it: it hands the farm a build's inputs and expected results, waits for
// the runners, and gives the verdict.
#pragma once

#include "artifacts/client.h"
#include "artifacts/manifest.h"
#include "artifacts/plan.h"
#include "artifacts/sample.h"
#include "values/call_values.h"

// Its references and names have been checked.
typedef struct {
    const char *reference;
    const char *function; // NULL for the default
    CallTexts values;
    int64_t new_tokens; // 0 unless each call is a generation,
    HostTensor prompt;  // from these tokens
    int64_t calls, seed;
    TextList on, without; // the labels that runners must have, and the runners to leave out
    const char *baseline; // may be NULL
    bool needs_baseline;  // the test fails if the baseline cannot be run
    // Each is negative if any will do.
    double max_slowdown_percent, max_drift;
    const char *promote; // a tag, or NULL
    bool force;
    // Unless this is 0, the runners tune for so long, and do not test. If no input is given, they
    // are then made up.
    int64_t tuning_seconds;
    bool tunes_again; // even what has been tuned
} TestOrder;

// Start it with its first two members.
typedef struct {
    Client *client;
    const TestOrder *order;
    Arena arena;
    Manifest manifest;
    Plan plan;
    CallValues values;
    Sample sample; // stands in for inputs that are not given
    json_int_t id;
    Message status; // the farm's last reply about it
} Test;

// Reads the build's manifest and ports from the farm.
Status test_open(Test *test, Error *error);
// Shows progress on a terminal. A build that fails the test is no failure here: see `status`.
Status test_run(Test *test, Error *error);
void Test_release(Test *test);
