// The runners' routes. A runner describes itself each time that it asks for work, so it has nothing
// to do again when a coordinator restarts.
#include <math.h>

#include "artifacts/chunk.h"
#include "coordinator/testing.h"

static Status check_description(json_t *description, Error *error) {
    static const char *const TEXTS[] = {"name",    "device", "hardware",
                                        "version", "offers", "forced"};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        const char *text = NULL;
        TRY(json_read(description, "the runner", error, "{s:s}", TEXTS[i], &text));
        TRY(text_check("a runner's description", text, TEXT_LIMIT_BYTES, error));
    }
    const char *offers = NULL;
    int threads = 0;
    TRY(json_read(description, "the runner", error, "{s:s, s:i}", "offers", &offers, "threads",
                  &threads));
    Target target;
    TRY(target_parse(offers, &target, error));
    return runner_labels_check(json_object_get(description, "labels"), error);
}

static Status register_runner(Request *request, const Digest *session, double wait_seconds,
                              Error *error) {
    json_t *description = json_object_get(request->body.json, "runner");
    TRY(check_description(description, error));
    if (!json_is_true(json_object_get(request->body.json, "checks_results"))) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "this croft is too old to be a runner of the farm: upgrade it");
    }
    SCOPED(Buffer) text = {0};
    TRY(json_append(description, &text, error));
    Coordinator *coordinator = request->coordinator;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(coordinator->options.store->index, &index, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    double now = request->now;
    EXECUTE(index, QUERY_RUNNERS_DROP_OLD, buffer_text(&text),
            now - coordinator->options.lease_seconds, request->identity.prefix);
    EXECUTE(index, QUERY_RUNNER_REGISTER, session, buffer_text(&text), request->identity.name, now,
            now + wait_seconds + coordinator->options.lease_seconds, request->identity.prefix);
    EXECUTE(index, QUERY_RUNS_DROP_WORN, session, (int)RUN_TRY_LIMIT);
    tests_abandon_expired(index, now);
    TRY(transaction_commit(&transaction, error));
    peers_notify(&coordinator->peers, EVENT_RESULTS);
    return STATUS_OK;
}

// Leaves `run` 0 if there is none. A runner that has hung up is gone at once.
static Status take_run(Request *request, const Digest *session, bool gone, int64_t *run,
                       Error *error) {
    const CoordinatorOptions *options = &request->coordinator->options;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(options->store->index, &index, error));
    double now = time_now();
    if (!gone && !SELECT_INTEGER(index, QUERY_RUN_NEXT, session, now, (int)RUN_TRY_LIMIT)) {
        return database_status(index, error);
    }
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    *run = gone ? 0 : SELECT_INTEGER(index, QUERY_RUN_NEXT, session, now, (int)RUN_TRY_LIMIT);
    if (gone) {
        EXECUTE(index, QUERY_RUNNER_RENEW, session, now, now);
    }
    if (*run) {
        runner_renew(request, index, session, now, 0);
        EXECUTE(index, QUERY_RUN_TAKE, *run, session);
        SCOPED(Rows) job = SELECT(index, QUERY_RUN_JOB, *run);
        request->reply.json = json_pack("{s:o, s:f}", "job", rows_next_json(&job), "lease_seconds",
                                        options->lease_seconds);
    }
    return transaction_commit(&transaction, error);
}

static Status handle_take_run(Request *request, Error *error) {
    double wait_seconds = 0;
    int leaving = 0;
    TRY(json_read(request->body.json, "the request", error, "{s?F, s?b}", "wait_seconds",
                  &wait_seconds, "leaving", &leaving));
    wait_seconds = fmax(0, fmin(wait_seconds, LONGEST_WAIT_SECONDS));
    Digest session;
    TRY(runner_read_session(request, &session, error));
    bool registers = !leaving && request->poll.looks == 0;
    TRY(registers ? register_runner(request, &session, wait_seconds, error) : STATUS_OK);
    long_poll_look(request, EVENT_RUNS, leaving ? 0 : wait_seconds);
    if (request->coordinator->stopping) {
        return STATUS_OK;
    }
    int64_t run = 0;
    TRY(take_run(request, &session, leaving || request->poll.abandoned, &run, error));
    return run ? STATUS_OK : long_poll_wait(request);
}

static Status handle_run_heartbeat(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    TRY(run_find_held(request, &(HeldRun){0}, error));
    return transaction_commit(&transaction, error);
}

static Status handle_fetch_part(Request *request, Error *error) {
    json_int_t of_run = 0;
    json_int_t part = 0;
    TRY(json_read(request->body.json, "the request", error, "{s:I, s:I}", "of_run", &of_run, "part",
                  &part));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    HeldRun run = {0};
    TRY(run_require_held(request, &run, error));
    SCOPED(Rows) rows = SELECT(index, QUERY_PART_GET, run.test, (int64_t)of_run, (int64_t)part);
    if (!rows_next(&rows)) {
        return FAIL(error, STATUS_NOT_FOUND, "that part of the test's tensors is not on the farm");
    }
    Bytes bytes = rows_bytes(&rows, 0);
    message_attach_copy(&request->reply, bytes);
    Rows_release(&rows);
    runner_renew(request, index, &run.session, request->now, (double)bytes.size);
    return transaction_commit(&transaction, error);
}

static Status handle_share_part(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    HeldRun run = {0};
    TRY(run_require_held(request, &run, error));
    TRY(test_put_part(request, run.test, run.id, error));
    return transaction_commit(&transaction, error);
}

static Status add_kernel_times(Database *index, int64_t measurement, const json_t *profile,
                               Error *error) {
    for (size_t i = 0; i < json_array_size(profile); i++) {
        json_t *row = json_array_get(profile, i);
        const char *name = NULL;
        int line = 0;
        double dispatches = 0;
        double milliseconds = 0;
        TRY(json_read(row, "a kernel's time", error, "{s:s, s:i, s:F, s:F}", "executable", &name,
                      "line", &line, "dispatches", &dispatches, "ms", &milliseconds));
        TRY(text_check("a kernel's name", name, TEXT_LIMIT_BYTES, error));
        Digest digest;
        TRY(json_read_digest(json_object_get(row, "digest"), &digest, error));
        EXECUTE(index, QUERY_KERNEL_TIME_ADD, measurement, (int64_t)i, name, &digest, line,
                dispatches, milliseconds);
    }
    return STATUS_OK;
}

static Status add_measurement(Request *request, const HeldRun *run, bool of_baseline, json_t *json,
                              Error *error) {
    const char *target = NULL;
    double median_ms = 0;
    double min_ms = 0;
    json_int_t memory_bytes = 0;
    TRY(json_read(json, "the measurement", error, "{s:s, s:F, s:F, s:I}", "target", &target,
                  "median_ms", &median_ms, "min_ms", &min_ms, "memory_bytes", &memory_bytes));
    double prompt_rate = 0;
    double new_rate = 0;
    TRY(json_read(json, "the measurement", error, "{s?F, s?F}", "prompt_tokens_per_second",
                  &prompt_rate, "new_tokens_per_second", &new_rate));
    TRY(target_parse(target, &(Target){0}, error));
    if (!(min_ms >= 0 && median_ms >= min_ms && median_ms < 1e12)) {
        return FAIL(error, STATUS_INVALID,
                    "the measurement's times must satisfy 0 <= min_ms <= median_ms < 1e12");
    }
    EXECUTE(request->index, QUERY_MEASUREMENT_ADD, run->id, of_baseline,
            of_baseline ? run->baseline : run->build, request->now, target, median_ms, min_ms,
            (int64_t)memory_bytes, prompt_rate, new_rate);
    return add_kernel_times(request->index, database_last_row(request->index),
                            json_object_get(json, "profile"), error);
}

// A run that is no longer held is dropped.
static Status handle_end_run(Request *request, Error *error) {
    const char *failure = NULL;
    json_t *measured = NULL;
    json_t *baseline = NULL;
    json_t *shared = NULL;
    double drift = -1;
    TRY(json_read(request->body.json, "the result", error, "{s?s, s?o, s?o, s?o, s?F}", "failure",
                  &failure, "measured", &measured, "baseline", &baseline, "shared", &shared,
                  "drift", &drift));
    SCOPED(Buffer) types = {0};
    TRY(shared && !failure ? json_append(shared, &types, error) : STATUS_OK);
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    HeldRun run = {0};
    TRY(run_find_held(request, &run, error));
    if (!run.held) {
        return transaction_commit(&transaction, error);
    }
    if (!run.tunes && (measured || !failure)) {
        TRY(add_measurement(request, &run, false, measured, error));
    }
    if (run.baseline && baseline) {
        TRY(add_measurement(request, &run, true, baseline, error));
    }
    EXECUTE(index, QUERY_RUN_END, run.id,
            failure ? failure_line(&request->arena, failure) : NO_TEXT, (const char *)types.data,
            drift);
    TRY(transaction_commit(&transaction, error));
    peers_notify(&request->coordinator->peers, EVENT_RESULTS);
    peers_notify(&request->coordinator->peers, EVENT_RUNS);
    return STATUS_OK;
}

// Tests then no longer wait for the runner's kind. One that connects again is known again.
static Status handle_forget_runner(Request *request, Error *error) {
    const char *name = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s}", "runner", &name));
    TRY(text_check("a runner's name", name, TEXT_LIMIT_BYTES, error));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    const char *prefix = request->identity.prefix;
    if (!EXECUTE(index, QUERY_RUNNER_FORGET, name, request->now, prefix)) {
        bool known = SELECT_INTEGER(index, QUERY_RUNNERS_NAMED, name, prefix) > 0;
        TRY(database_status(index, error));
        return known ? FAIL(error, STATUS_CONFLICT, "%s is connected: stop it first", name)
                     : FAIL(error, STATUS_NOT_FOUND, "the farm knows no runner called %s", name);
    }
    EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name, "forget runner", name);
    request->reply.json = json_pack("{s:s}", "runner", name);
    return transaction_commit(&transaction, error);
}

const Route RUNNERS_ROUTES[] = {
    {"POST", "/v1/runs", handle_take_run, SCOPE_RUN, SMALL_BODY, ROUTE_BORROWS_ITSELF,
     .filters = true},
    {"POST", "/v1/runs/{run}/heartbeat", handle_run_heartbeat, SCOPE_RUN, SMALL_BODY,
     .filters = true},
    {"POST", "/v1/runs/{run}/fetch", handle_fetch_part, SCOPE_RUN, SMALL_BODY, .filters = true},
    {"POST", "/v1/runs/{run}/parts", handle_share_part, SCOPE_RUN, MEDIUM_BODY, .filters = true},
    {"POST", "/v1/runs/{run}", handle_end_run, SCOPE_RUN, MEDIUM_BODY, .filters = true},
    {"POST", "/v1/runners/forget", handle_forget_runner, SCOPE_SUBMIT, SMALL_BODY, .filters = true},
    {0},
};
