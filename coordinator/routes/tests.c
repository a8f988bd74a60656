// The routes of `croft test`: starting a test, following it, and ending it with a verdict.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/element.h"
#include "base/stopwatch.h"
#include "coordinator/names.h"
#include "coordinator/testing.h"

// A test lasts this long after its client last asked, which covers the longest wait.
enum { TEST_SILENCE_SECONDS = 4 * LONGEST_WAIT_SECONDS };
enum { RESULT_LIMIT = 4096 };

typedef struct {
    Reference reference;
    const char *baseline, *promote; // each may be NULL
    const char *labels, *without;   // JSON
    bool labelled;
    const char *job; // JSON
    double wait_seconds;
    Manifest manifest;    // of the build that `reference` named when the request came
    int64_t promote_from; // the build on the tag to promote to, or 0
    Manifest replaced;    // of that one; it has no targets if there is none
} TestOrder;

static Status json_to_text(Arena *arena, const json_t *json, const char **text, Error *error) {
    SCOPED(Buffer) buffer = {0};
    TRY(json_append(json, &buffer, error));
    *text = arena_format(arena, "%s", buffer_text(&buffer));
    return STATUS_OK;
}

static Status read_job(Request *request, TestOrder *order, Error *error) {
    const char *function = NULL;
    json_t *inputs = NULL;
    json_int_t calls = 0;
    double max_slowdown = -1;
    int results = 0;
    TRY(json_read(request->body.json, "the test", error, "{s:s, s:o, s:i, s?I, s?F}", "function",
                  &function, "inputs", &inputs, "results", &results, "calls", &calls,
                  "max_slowdown_percent", &max_slowdown));
    TRY(text_check("the function's name", function, 1024, error));
    if (results < 0 || results > RESULT_LIMIT) {
        return FAIL(error, STATUS_INVALID, "a function under test has at most %d results",
                    RESULT_LIMIT);
    }
    if (!json_is_array(inputs) ||
        json_array_size(inputs) != (size_t)request->body.attachments.count) {
        return FAIL(error, STATUS_INVALID, "each input needs a type and an attachment");
    }
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *text = json_string_value(json_array_get(inputs, i));
        TensorType type;
        if (!text || !tensor_type_parse(bytes_of_text(text), &type)) {
            return FAIL(error, STATUS_INVALID, "input %zu has no type such as 2x3xf32", i);
        }
    }
    SCOPED(Json)
    job = json_pack("{s:s, s:O, s:i, s:I, s:f}", "function", function, "inputs", inputs, "results",
                    results, "calls", calls, "max_slowdown_percent", max_slowdown);
    return json_to_text(&request->arena, job, &order->job, error);
}

static Status read_order(Request *request, TestOrder *order, Error *error) {
    TRY(reference_parse(request->operand, &order->reference, error));
    json_t *labels = NULL;
    json_t *without = NULL;
    TRY(json_read(request->body.json, "the test", error, "{s:o, s?o, s?s, s?s, s?F}", "on", &labels,
                  "without", &without, "baseline", &order->baseline, "promote", &order->promote,
                  "wait_seconds", &order->wait_seconds));
    TRY(order->promote ? name_check("tag", order->promote, error) : STATUS_OK);
    TRY(runner_labels_check(labels, error));
    order->labelled = json_array_size(labels) > 0;
    TRY(json_to_text(&request->arena, labels, &order->labels, error));
    order->without = "[]";
    if (without) {
        if (!json_is_array(without) || json_array_size(without) > RUNNER_LABEL_LIMIT) {
            return FAIL(error, STATUS_INVALID, "a test leaves out a list of at most %d runners",
                        RUNNER_LABEL_LIMIT);
        }
        TRY(json_to_text(&request->arena, without, &order->without, error));
    }
    return read_job(request, order, error);
}

// Leaves `baseline` 0 if it is the tag to promote to, and this is the first release under it.
static Status find_baseline(Database *index, const TestOrder *order, int64_t *baseline,
                            Error *error) {
    Reference reference;
    TRY(reference_parse(order->baseline, &reference, error));
    if (order->promote && strcmp(reference.name, order->reference.name) == 0 &&
        strcmp(reference.tag, order->promote) == 0 &&
        !tag_find(index, reference.name, reference.tag).build) {
        return STATUS_OK;
    }
    FoundBuild found;
    TRY(reference_resolve(index, &reference, &found, error));
    *baseline = found.id;
    return build_check_ready(&reference, &found, error);
}

static bool has_variant(const Manifest *manifest, const char *offers, const char *forced) {
    Target offered;
    Error unused;
    bool found = false;
    if (target_parse(offers, &offered, &unused) == STATUS_OK) {
        FOR_EACH (built, manifest->targets) {
            found |= target_fits(&built->demands, &offered, NULL) &&
                     (!forced[0] || strcmp(forced, target_text(&built->target).text) == 0);
        }
    }
    return found;
}

// The columns of QUERY_RUNNER_KINDS.
enum {
    KIND_RUNNER,
    KIND_OFFERS,
    KIND_FORCED,
    KIND_KEY,
    KIND_LABELS,
    KIND_HARDWARE,
    KIND_THREADS,
    KIND_ONLINE,
    KIND_SEEN
};

// A runner that was asked for by a label, or whose kind can run the build that is to be replaced,
// gets a run even with no variant, and then says what it lacks.
static bool needs_kind(const TestOrder *order, const Rows *kind) {
    const char *offers = rows_text(kind, KIND_OFFERS);
    const char *forced = rows_text(kind, KIND_FORCED);
    return order->labelled || has_variant(&order->manifest, offers, forced) ||
           has_variant(&order->replaced, offers, forced);
}

// A kind that is offline fails the test, or else an outage would let an untested build through.
static Status check_runners(Database *index, const TestOrder *order, Error *error) {
    double now = time_now();
    SCOPED(Buffer) offline = {0};
    int known = 0;
    int needed = 0;
    SCOPED(Rows) kinds = SELECT(index, QUERY_RUNNER_KINDS, now, order->labels, order->without);
    for (; rows_next(&kinds); known++) {
        bool is_needed = needs_kind(order, &kinds);
        needed += is_needed;
        if (is_needed && !rows_integer(&kinds, KIND_ONLINE)) {
            buffer_format(&offline, "\n  %s (%s) is offline since %s",
                          rows_text(&kinds, KIND_RUNNER), rows_text(&kinds, KIND_HARDWARE),
                          rows_text(&kinds, KIND_SEEN));
        }
    }
    if (offline.size > 0) {
        return FAIL(
            error, STATUS_CONFLICT,
            "the test needs a kind of runner that is not connected: start one, leave it out "
            "with --without=RUNNER, or retire it with `croft forget RUNNER`%s",
            buffer_text(&offline));
    }
    SCOPED(Rows) unmet = SELECT(index, QUERY_LABEL_UNMET, now, order->labels, order->without);
    if (rows_next(&unmet)) {
        return FAIL(error, STATUS_CONFLICT, "no runner with the label %s is connected to the farm",
                    rows_text(&unmet, 0));
    }
    if (known == 0) {
        return FAIL(error, STATUS_CONFLICT,
                    "no runner%s is connected to the farm: start `croft runner` on a device",
                    strcmp(order->without, "[]") == 0 ? "" : " but those left out");
    }
    return needed > 0 ? STATUS_OK
                      : FAIL(error, STATUS_CONFLICT,
                             "%s@%" PRId64
                             " has no variant for any runner: `croft rebuild --target` adds one",
                             order->manifest.name, order->manifest.build);
}

static void add_runs(Database *index, const TestOrder *order, int64_t test, json_t *skipped) {
    SCOPED(Rows)
    kinds = SELECT(index, QUERY_RUNNER_KINDS, time_now(), order->labels, order->without);
    while (rows_next(&kinds)) {
        if (needs_kind(order, &kinds)) {
            EXECUTE(index, QUERY_RUN_ADD, test, rows_text(&kinds, KIND_KEY),
                    rows_text(&kinds, KIND_LABELS), rows_text(&kinds, KIND_HARDWARE),
                    rows_integer(&kinds, KIND_THREADS), rows_text(&kinds, KIND_RUNNER));
        } else {
            json_array_append_new(skipped, json_string(rows_text(&kinds, KIND_RUNNER)));
        }
    }
}

static Status read_manifest(Arena *arena, Database *index, const FoundBuild *build,
                            Manifest *manifest, Error *error) {
    SCOPED(Buffer) bytes = {0};
    TRY(blob_get(index, &build->manifest, &bytes, error));
    Bytes kept = {arena_copy(arena, bytes.data, bytes.size), bytes.size};
    return manifest_decode(arena, kept, manifest, error);
}

static Status read_manifests(Request *request, TestOrder *order, Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->coordinator->options.store->index, &index, error));
    FoundBuild build;
    TRY(reference_resolve(index, &order->reference, &build, error));
    TRY(build_check_ready(&order->reference, &build, error));
    TRY(read_manifest(&request->arena, index, &build, &order->manifest, error));
    if (order->promote) {
        order->promote_from = tag_find(index, order->reference.name, order->promote).build;
    }
    if (order->promote_from && build_find(index, order->promote_from, &build) &&
        strcmp(build.state, "ready") == 0) {
        TRY(read_manifest(&request->arena, index, &build, &order->replaced, error));
    }
    return database_status(index, error);
}

static Status add_test(Request *request, Database *index, const TestOrder *order, int64_t *test,
                       json_t *skipped, Error *error) {
    int64_t baseline = 0;
    if (order->baseline && find_baseline(index, order, &baseline, error) != STATUS_OK) {
        return error_prefix(error, "the baseline");
    }
    TRY(check_runners(index, order, error));
    EXECUTE(index, QUERY_TEST_ADD, order->manifest.build, baseline, order->job, order->promote,
            order->promote_from, request->identity.name, request->now,
            time_now() + TEST_SILENCE_SECONDS, request->key);
    *test = database_last_row(index);
    EXECUTE(index, QUERY_TENSORS_PUT, *test, 0, buffer_bytes(&request->body.wire));
    add_runs(index, order, *test, skipped);
    return STATUS_OK;
}

// Runners that were started a moment ago, or whose coordinator restarted, are given time.
static Status wait_for_runners(Request *request, const TestOrder *order, Error *error) {
    Coordinator *coordinator = request->coordinator;
    double deadline = stopwatch_seconds() + fmin(order->wait_seconds, LONGEST_WAIT_SECONDS);
    for (;;) {
        unsigned rings = peers_rings(&coordinator->peers, BELL_RESULTS);
        SCOPED(BorrowedDatabase) index = NULL;
        TRY(database_borrow(coordinator->options.store->index, &index, error));
        double left = deadline - stopwatch_seconds();
        if (check_runners(index, order, error) == STATUS_OK || left <= 0 || coordinator->stopping) {
            return database_status(index, error);
        }
        BorrowedDatabase_release(&index);
        peers_wait(&coordinator->peers, BELL_RESULTS, rings, fmin(left, 0.5));
    }
}

// The attachments are the inputs' elements.
Status handle_start_test(Request *request, Error *error) {
    TestOrder order = {0};
    TRY(read_order(request, &order, error));
    TRY(read_manifests(request, &order, error));
    TRY(wait_for_runners(request, &order, error));
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->coordinator->options.store->index, &index, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    SCOPED(Json) skipped = json_array();
    int64_t test = SELECT_INTEGER(index, QUERY_TEST_OF_REQUEST, request->key);
    if (!test) {
        tests_abandon_expired(index, request->now);
        TRY(database_outcome(index, add_test(request, index, &order, &test, skipped, error),
                             error));
    }
    TRY(transaction_commit(&transaction, error));
    peers_ring(&request->coordinator->peers, BELL_RUNS);
    request->reply.json = json_pack("{s:I, s:O}", "test", (json_int_t)test, "skipped", skipped);
    return STATUS_OK;
}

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
    if (first && stopwatch_seconds() - coordinator->started > 2 * lease_seconds) {
        EXECUTE(index, QUERY_RUNS_DROP_STRANDED, test, request->now - lease_seconds,
                (int)RUN_TRY_LIMIT);
    }
    TRY(reply_with_test(request, index, test, error));
    return transaction_commit(&transaction, error);
}

Status handle_test_status(Request *request, Error *error) {
    int64_t test = 0;
    TRY(request_build(request, &test, error));
    double wait_seconds = 0;
    TRY(request_query_number(request, "wait", 0, LONGEST_WAIT_SECONDS, &wait_seconds, error));
    Coordinator *coordinator = request->coordinator;
    double deadline = stopwatch_seconds() + wait_seconds;
    for (bool first = true;; first = false) {
        unsigned rings = peers_rings(&coordinator->peers, BELL_RESULTS);
        TRY(look_at_test(request, test, first, error));
        double left = deadline - stopwatch_seconds();
        if (json_integer_value(json_object_get(request->reply.json, "open_runs")) == 0 ||
            left <= 0 || coordinator->stopping || request_abandoned(request)) {
            return STATUS_OK;
        }
        peers_wait(&coordinator->peers, BELL_RESULTS, rings, fmin(left, 0.5));
    }
}

Status handle_run_results(Request *request, Error *error) {
    int64_t run = 0;
    TRY(request_build(request, &run, error));
    return reply_with_tensors(request, run, false, error);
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
static bool promote(Request *request, const TagMove *move, int64_t expected) {
    TagPlace place = tag_find(request->index, move->name, move->tag);
    FoundBuild build;
    if (place.build == expected && place.build != move->build &&
        build_find(request->index, move->build, &build) && strcmp(build.state, "ready") == 0) {
        tag_move(request->index, move, place.move, request->now);
        return true;
    }
    return place.build == move->build;
}

static Status conclude(Request *request, int64_t test, Error *error) {
    Database *index = request->index;
    SCOPED(Rows) found = SELECT(index, QUERY_TEST_FIND, test);
    if (!rows_next(&found) || strcmp(rows_text(&found, 0), "running") != 0) {
        return STATUS_OK;
    }
    if (rows_integer(&found, 5) > 0) {
        return FAIL(error, STATUS_CONFLICT, "test %" PRId64 " still has runs to do", test);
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
    TRY(add_faults(request, test, error));
    test_end(index, test, passed ? "passed" : "failed",
             passed && move.tag && promote(request, &move, expected));
    return STATUS_OK;
}

// A test that has ended stays as it is, so the request may be repeated.
Status handle_verdict(Request *request, Error *error) {
    int64_t test = 0;
    TRY(request_build(request, &test, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    TRY(conclude(request, test, error));
    TRY(reply_with_test(request, request->index, test, error));
    return transaction_commit(&transaction, error);
}
