// What the routes of tests and those of runners share.
//
// A client starts a test, sends its tensors, and polls it until each run is done. Runners
// check their own results. If a result has no expected value, one run goes first and shares its
// results with the others. The client then hands in its verdict, which is what promotes the build:
// a test whose client has gone moves no tag.
#pragma once

#include "coordinator/long_poll.h"

enum {
    RUN_TRY_LIMIT = 3, // a run that takes down this many runners fails
    RUNNER_LABEL_LIMIT = 64,
    // A test lasts this long after its client last asked, which covers the longest wait.
    TEST_SILENCE_SECONDS = 4 * LONGEST_WAIT_SECONDS,
};

// A list of labels, as runners have them and tests ask for them.
Status runner_labels_check(const json_t *labels, Error *error);
// Another machine's account of a failure, as one line that is safe on a terminal.
const char *failure_line(Arena *arena, const char *text);

Status runner_read_session(const Request *request, Digest *session, Error *error);

// These run inside the caller's transaction.

// A runner sends no heartbeats while it moves or reads tensors, so it gets the time for that.
void runner_renew(const Request *request, Database *index, const Digest *session, double now,
                  double busy_bytes);

typedef struct {
    int64_t id, test, build, baseline;
    bool held;
    Digest session;
    bool tunes;
    const char *hardware;
} HeldRun;

// Notes the runner's sign of life, and says in the reply whether the run is still its own.
Status run_find_held(Request *request, HeldRun *run, Error *error);
// STATUS_CONFLICT if it is not.
Status run_require_held(Request *request, HeldRun *run, Error *error);

// Stores the request's attachment as its "part" of a run's results, or of the test's own tensors if
// `run` is 0.
Status test_put_part(Request *request, int64_t test, int64_t run, Error *error);
void test_end(Database *index, int64_t test, const char *state, bool promoted);
// Ends those whose clients have gone.
void tests_abandon_expired(Database *index, double now);
