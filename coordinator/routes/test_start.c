// Starting a test: one run for each kind of runner that it needs.
#include <inttypes.h>
#include <string.h>

#include "artifacts/tuning.h"
#include "base/element.h"
#include "base/integer.h"
#include "coordinator/followers.h"
#include "coordinator/testing.h"

enum { PORT_LIMIT = 4096, MOST_SHARERS = 8 };

typedef struct {
    Reference reference;
    const char *baseline, *promote; // each may be NULL
    const char *labels, *without;   // JSON
    bool labelled;
    int force;
    bool tunes;
    const char *job; // JSON
    double wait_seconds;
    Manifest manifest;    // of the build that `reference` named when the request came
    int64_t promote_from; // the build on the tag to promote to, or 0
    Manifest replaced;    // of that one; it has no targets if there is none
} TestOrder;

static Status check_types(const json_t *types, const char *noun, bool optional, Error *error) {
    if (!json_is_array(types) || json_array_size(types) > PORT_LIMIT) {
        return FAIL(error, STATUS_INVALID, "a test needs a list of at most %d %ss", PORT_LIMIT,
                    noun);
    }
    for (size_t i = 0; i < json_array_size(types); i++) {
        const json_t *item = json_array_get(types, i);
        const char *text = json_string_value(item);
        TensorType type;
        if (!(optional && json_is_null(item)) &&
            (!text || !tensor_type_parse(bytes_of_text(text), &type))) {
            return FAIL(error, STATUS_INVALID, "%s %zu has no type such as 2x3xf32", noun, i);
        }
    }
    return STATUS_OK;
}

static Status read_job(Request *request, TestOrder *order, Error *error) {
    json_t *json = request->body.json;
    if (json_object_get(json, "results")) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "this croft is too old to test on the farm: upgrade it");
    }
    const char *function = NULL;
    json_t *inputs = NULL;
    json_t *expected = NULL;
    json_int_t calls = 0;
    json_int_t parts = 0;
    json_int_t seed = 0;
    double tolerance = -1;
    double max_slowdown = -1;
    double max_drift = -1;
    int needs_baseline = 0;
    TRY(json_read(json, "the test", error, "{s:s, s:o, s:o, s?I, s?I, s?F, s?F, s?F, s?b, s?I}",
                  "function", &function, "inputs", &inputs, "expected", &expected, "parts", &parts,
                  "calls", &calls, "tolerance", &tolerance, "max_slowdown_percent", &max_slowdown,
                  "max_drift", &max_drift, "needs_baseline", &needs_baseline, "seed", &seed));
    TRY(text_check("the function's name", function, 1024, error));
    TRY(check_types(inputs, "input", false, error));
    TRY(check_types(expected, "result", true, error));
    json_t *tuning = json_object_get(json, "tuning");
    order->tunes = tuning != NULL;
    bool needs_agreement = false;
    for (size_t i = 0; !tuning && i < json_array_size(expected); i++) {
        needs_agreement |= json_is_null(json_array_get(expected, i));
    }
    SCOPED(Json)
    job = json_pack("{s:s, s:O, s:O, s:I, s:I, s:f, s:f, s:f, s:b, s:b, s:I}", "function", function,
                    "inputs", inputs, "expected", expected, "parts", parts, "calls", calls,
                    "tolerance", tolerance, "max_slowdown_percent", max_slowdown, "max_drift",
                    max_drift, "needs_baseline", needs_baseline, "needs_agreement", needs_agreement,
                    "seed", seed);
    json_int_t new_tokens = 0;
    TRY(json_read(json, "the test", error, "{s?I}", "new_tokens", &new_tokens));
    if (new_tokens > 0) {
        json_object_set_new(job, "new_tokens", json_integer(new_tokens));
    }
    if (tuning) {
        json_object_set(job, "tuning", tuning);
    }
    return json_to_text(&request->arena, job, &order->job, error);
}

static Status read_order(Request *request, TestOrder *order, Error *error) {
    TRY(reference_parse(request->operand, &order->reference, error));
    json_t *labels = NULL;
    json_t *without = NULL;
    TRY(json_read(request->body.json, "the test", error, "{s:o, s?o, s?s, s?s, s?F, s?b}", "on",
                  &labels, "without", &without, "baseline", &order->baseline, "promote",
                  &order->promote, "wait_seconds", &order->wait_seconds, "force", &order->force));
    TRY(order->promote ? name_check("tag", order->promote, error) : STATUS_OK);
    const Identity *identity = &request->identity;
    TRY(order->promote ? access_check_tag(identity, order->promote, error) : STATUS_OK);
    if (order->baseline && access_check_reference(identity, order->baseline, error) != STATUS_OK) {
        return error_prefix(error, "the baseline");
    }
    TRY(runner_labels_check(labels, error));
    order->labelled = json_array_size(labels) > 0;
    TRY(json_to_text(&request->arena, labels, &order->labels, error));
    order->without = "[]";
    if (without) {
        if (!json_is_array(without) || json_array_size(without) > RUNNER_LABEL_LIMIT) {
            return FAIL(error, STATUS_INVALID, "--without takes at most %d runners",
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
    // Only a build that is released already is tested against itself.
    bool is_released = order->promote ? order->promote_from == found.id : reference.tag[0] != 0;
    if (found.id == order->manifest.build && !is_released) {
        return FAIL(error, STATUS_INVALID,
                    "%s is %s@%" PRId64
                    ", the build under test: choose another build as the baseline",
                    order->baseline, found.name, found.id);
    }
    *baseline = found.id;
    return build_check_ready(&found, error);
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
    if (order->tunes && !rows_integer(kind, KIND_ONLINE)) {
        return false; // it keeps the general plan
    }
    const char *offers = rows_text(kind, KIND_OFFERS);
    const char *forced = rows_text(kind, KIND_FORCED);
    return order->labelled || device_has_variant(&order->manifest, offers, forced) ||
           device_has_variant(&order->replaced, offers, forced);
}

// A kind that is offline fails the test, or else an outage would let an untested build through.
static Status check_runners(Database *index, const TestOrder *order, Error *error) {
    double now = time_now();
    SCOPED(Buffer) offline = {0};
    int known = 0;
    int needed = 0;
    SCOPED(Rows)
    kinds = SELECT(index, QUERY_RUNNER_KINDS, now, order->labels, order->without,
                   order->reference.name);
    while (rows_next(&kinds)) {
        known += !order->tunes || rows_integer(&kinds, KIND_ONLINE);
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
    SCOPED(Rows)
    unmet =
        SELECT(index, QUERY_LABEL_UNMET, now, order->labels, order->without, order->reference.name);
    if (rows_next(&unmet)) {
        return FAIL(error, STATUS_CONFLICT, "no runner with the label %s is connected to the farm",
                    rows_text(&unmet, 0));
    }
    if (known == 0) {
        return FAIL(error, STATUS_CONFLICT,
                    "no runner%s is connected to the farm: start `croft runner` on a device",
                    strcmp(order->without, "[]") == 0 ? "" : " other than those in --without");
    }
    return needed > 0 ? STATUS_OK
                      : FAIL(error, STATUS_CONFLICT,
                             "%s@%" PRId64 " is not compiled for any runner's hardware: add a "
                             "target with `croft rebuild --target=TARGET`",
                             order->manifest.name, order->manifest.build);
}

static void add_tuning_runs(Database *index, int64_t test, const Rows *kind) {
    const char *key = rows_text(kind, KIND_KEY);
    const char *labels = rows_text(kind, KIND_LABELS);
    int64_t runners = SELECT_INTEGER(index, QUERY_RUNNERS_OF_KIND, key, labels, time_now(), test);
    for (int phase = 0; phase < TUNING_PHASES; phase++) {
        int64_t parts = phase == TUNING_VERDICT ? 1 : smaller(larger(runners, 1), MOST_SHARERS);
        for (int part = 0; part < parts; part++) {
            EXECUTE(index, QUERY_TUNING_RUN_ADD, test, key, labels, rows_text(kind, KIND_HARDWARE),
                    rows_integer(kind, KIND_THREADS), rows_text(kind, KIND_RUNNER), phase, part);
        }
    }
}

static void add_runs(Database *index, const TestOrder *order, int64_t test, json_t *skipped) {
    SCOPED(Rows)
    kinds = SELECT(index, QUERY_RUNNER_KINDS, time_now(), order->labels, order->without,
                   order->reference.name);
    while (rows_next(&kinds)) {
        if (needs_kind(order, &kinds) && order->tunes) {
            add_tuning_runs(index, test, &kinds);
        } else if (needs_kind(order, &kinds)) {
            EXECUTE(index, QUERY_RUN_ADD, test, rows_text(&kinds, KIND_KEY),
                    rows_text(&kinds, KIND_LABELS), rows_text(&kinds, KIND_HARDWARE),
                    rows_integer(&kinds, KIND_THREADS), rows_text(&kinds, KIND_RUNNER));
        } else if (!order->tunes || rows_integer(&kinds, KIND_ONLINE)) {
            json_array_append_new(skipped, json_string(rows_text(&kinds, KIND_RUNNER)));
        }
    }
}

static Status read_manifests(Request *request, TestOrder *order, Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->store->index, &index, error));
    FoundBuild build;
    TRY(reference_resolve(index, &order->reference, &build, error));
    TRY(build_read_manifest(index, build.id, &request->arena, &order->manifest, error));
    if (order->promote) {
        order->promote_from = tag_find(index, order->reference.name, order->promote).build;
        // The verdict checks this again.
        TagMove move = {order->reference.name, order->promote, build.id};
        TRY(order->force ? STATUS_OK : followers_check_move(index, &move, error));
    }
    if (order->promote_from && build_find(index, order->promote_from, &build) &&
        strcmp(build.state, "ready") == 0) {
        TRY(build_read_manifest(index, build.id, &request->arena, &order->replaced, error));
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
    add_runs(index, order, *test, skipped);
    return STATUS_OK;
}

static Status handle_start_test(Request *request, Error *error) {
    TestOrder order = {0};
    TRY(read_order(request, &order, error));
    TRY(read_manifests(request, &order, error));
    long_poll_look(request, EVENT_RESULTS, order.wait_seconds);
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->store->index, &index, error));
    // Runners that were started a moment ago, or whose coordinator restarted, are given time.
    if (!request->poll.last && check_runners(index, &order, error) != STATUS_OK) {
        return database_outcome(index, long_poll_wait(request), error);
    }
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    SCOPED(Json) skipped = json_array();
    int64_t test = SELECT_INTEGER(index, QUERY_TEST_OF_REQUEST, request->key);
    if (!test) {
        tests_abandon_expired(index, request->now);
        TRY(database_outcome(index, add_test(request, index, &order, &test, skipped, error),
                             error));
    }
    TRY(transaction_commit(&transaction, error));
    peers_notify(&request->coordinator->peers, EVENT_RUNS);
    request->reply.json = json_pack("{s:I, s:O}", "test", (json_int_t)test, "skipped", skipped);
    return STATUS_OK;
}

const Route TEST_START_ROUTES[] = {
    {"POST", "/v1/models/{reference}/test", handle_start_test, SCOPE_SUBMIT, MEDIUM_BODY,
     ROUTE_BORROWS_ITSELF},
    {0},
};
