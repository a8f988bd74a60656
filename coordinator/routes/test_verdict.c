// Following a test, and ending it with its client's verdict.
#include <inttypes.h>
#include <string.h>

#include "coordinator/followers.h"
#include "coordinator/testing.h"

static Status reply_with_test(Request *request, Database *index, int64_t test, Error *error) {
    Json_release(&request->reply.json);
    SCOPED(Rows) rows = SELECT(index, QUERY_TEST_STATUS, test);
    request->reply.json = rows_next_json(&rows);
    if (!request->reply.json) {
        TRY(database_status(index, error));
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no test %" PRId64, test);
    }
    json_object_set_new(request->reply.json, "runs",
                        rows_json_list(SELECT(index, QUERY_RUN_REPORTS, test, 0)));
    json_object_set_new(request->reply.json, "tuning",
                        rows_json_list(SELECT(index, QUERY_TUNING_REPORTS, test)));
    return database_status(index, error);
}

static Status look_at_test(Request *request, int64_t test, bool first, Error *error) {
    Coordinator *coordinator = request->coordinator;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(coordinator->options.store->index, &index, error));
    SCOPED(Transaction)
    transaction = transaction_begin(index, first ? TRANSACTION_WRITE : TRANSACTION_READ);
    double lease_seconds = coordinator->options.lease_seconds;
    if (first) {
        EXECUTE(index, QUERY_TEST_RENEW, test, request->now + TEST_SILENCE_SECONDS);
    }
    // After a restart, the runners get time to come back.
    bool dropped = first && stopwatch_seconds() - coordinator->started > 2 * lease_seconds &&
                   EXECUTE(index, QUERY_RUNS_DROP_STRANDED, test, request->now - lease_seconds,
                           (int)RUN_TRY_LIMIT) > 0;
    TRY(reply_with_test(request, index, test, error));
    TRY(transaction_commit(&transaction, error));
    if (dropped) {
        peers_notify(&coordinator->peers, EVENT_RUNS);
    }
    return STATUS_OK;
}

static Status handle_test_status(Request *request, Error *error) {
    int64_t test = 0;
    TRY(long_poll_read(request, EVENT_RESULTS, &test, error));
    TRY(look_at_test(request, test, request->poll.looks == 1, error));
    bool open = json_integer_value(json_object_get(request->reply.json, "open_runs")) > 0;
    return open ? long_poll_wait(request) : STATUS_OK;
}

// Its runs begin once all parts are there.
static Status handle_test_part(Request *request, Error *error) {
    int64_t test = 0;
    TRY(request_number(request, &test, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    if (!EXECUTE(request->index, QUERY_TEST_RENEW, test, request->now + TEST_SILENCE_SECONDS)) {
        return FAIL(error, STATUS_CONFLICT, "test %" PRId64 " is not running", test);
    }
    TRY(test_put_part(request, test, 0, error));
    TRY(transaction_commit(&transaction, error));
    peers_notify(&request->coordinator->peers, EVENT_RUNS);
    return STATUS_OK;
}

static Status add_faults(Request *request, int64_t test, Error *error) {
    TRY(json_read(request->body.json, "the verdict", error, "{s:[]}", "faults"));
    const json_t *faults = json_object_get(request->body.json, "faults");
    for (size_t i = 0; i < json_array_size(faults); i++) {
        json_int_t run = 0;
        const char *failure = NULL;
        TRY(json_read(json_array_get(faults, i), "a fault", error, "{s:I, s:s}", "run", &run,
                      "failure", &failure));
        if (!EXECUTE(request->index, QUERY_RUN_FAULT, test, (int64_t)run,
                     failure_line(&request->arena, failure))) {
            return FAIL(error, STATUS_NOT_FOUND, "test %" PRId64 " has no run %lld", test, run);
        }
    }
    return STATUS_OK;
}

// A tag that was moved during the test, perhaps by a rollback, stays where it was put.
static Status promote(Request *request, const TagMove *move, int64_t expected, bool *promoted,
                      Error *error) {
    TagPlace place = tag_find(request->index, move->name, move->tag);
    FoundBuild build;
    *promoted = place.build == move->build;
    if (place.build == expected && !*promoted && build_find(request->index, move->build, &build) &&
        strcmp(build.state, "ready") == 0) {
        bool force = json_is_true(json_object_get(request->body.json, "force"));
        TRY(force ? STATUS_OK : followers_check_move(request->index, move, error));
        tag_move(request->index, move, place.move, request->now);
        *promoted = true;
    }
    return STATUS_OK;
}

static Status conclude(Request *request, int64_t test, Error *error) {
    Database *index = request->index;
    SCOPED(Rows) found = SELECT(index, QUERY_TEST_FIND, test);
    if (!rows_next(&found) || strcmp(rows_text(&found, 0), "running") != 0) {
        return STATUS_OK;
    }
    if (rows_integer(&found, 5) > 0) {
        return FAIL(error, STATUS_CONFLICT, "test %" PRId64 " is still running on some runners",
                    test);
    }
    Arena *arena = &request->arena;
    const char *tag = rows_text(&found, 3);
    TagMove move = {arena_format(arena, "%s", rows_text(&found, 1)),
                    tag ? arena_format(arena, "%s", tag) : NULL, rows_integer(&found, 2), "test",
                    request->identity.name};
    int64_t expected = rows_integer(&found, 4);
    bool passed = rows_integer(&found, 6) == 0 &&
                  json_array_size(json_object_get(request->body.json, "faults")) == 0;
    Rows_release(&found);
    TRY(move.tag ? access_check_tag(&request->identity, move.tag, error) : STATUS_OK);
    TRY(add_faults(request, test, error));
    bool promoted = false;
    TRY(passed && move.tag ? promote(request, &move, expected, &promoted, error) : STATUS_OK);
    test_end(index, test, passed ? "passed" : "failed", promoted);
    return STATUS_OK;
}

// A test that has ended stays as it is, so the request may be repeated.
static Status handle_verdict(Request *request, Error *error) {
    int64_t test = 0;
    TRY(request_number(request, &test, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    TRY(conclude(request, test, error));
    TRY(reply_with_test(request, request->index, test, error));
    return transaction_commit(&transaction, error);
}

const Route TEST_VERDICT_ROUTES[] = {
    {"GET", "/v1/tests/{test}", handle_test_status, SCOPE_SUBMIT, 0, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/tests/{test}/parts", handle_test_part, SCOPE_SUBMIT, MEDIUM_BODY},
    {"POST", "/v1/tests/{test}/verdict", handle_verdict, SCOPE_SUBMIT, MEDIUM_BODY},
    {0},
};
