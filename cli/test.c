// croft test: has the farm's runners run a build, judges what they hand in, and gives the verdict.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/reference.h"
#include "base/npy.h"
#include "base/tolerance.h"
#include "cli/connection.h"
#include "cli/progress.h"
#include "cli/run_values.h"
#include "runner/pulled.h"

enum {
    RUNNER_WAIT_SECONDS = 3,
    INPUTS_LIMIT_BYTES = BLOB_LIMIT_BYTES - (1 << 20),
    MOST_CALLS = 1 << 20,
};

typedef struct {
    const Invocation *invocation;
    Connection connection;
    Manifest manifest;
    Plan plan;
    RunValues values;
    double max_slowdown_percent; // negative if any will do
    json_int_t id;
    Message status;
    // What a result with no --expected_output is compared with: those of the first good run.
    Message agreed;
    const char *agreed_runner;
} Test;

static void Test_release(Test *test) {
    Message_release(&test->agreed);
    Message_release(&test->status);
    RunValues_release(&test->values);
    Connection_release(&test->connection);
}

static Status read_slowdown(Test *test, Error *error) {
    const char *text = flag_text(test->invocation, FLAG_MAX_SLOWDOWN, NULL);
    char *end = NULL;
    test->max_slowdown_percent = text ? strtod(text, &end) : -1;
    if (text && (end == text || strcmp(end, "%") != 0 || !isfinite(test->max_slowdown_percent) ||
                 test->max_slowdown_percent < 0)) {
        return FAIL(error, STATUS_USAGE, "--max-slowdown takes a share such as 10%%, not \"%s\"",
                    text);
    }
    return STATUS_OK;
}

// What the command line asks of the farm, checked before any work is done.
static Status describe_test(Test *test, json_t **order, Error *error) {
    const Invocation *invocation = test->invocation;
    Reference reference;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    TRY(read_slowdown(test, error));
    const char *promote = flag_text(invocation, FLAG_PROMOTE, NULL);
    TRY(promote ? as_usage(name_check("tag", promote, error), error) : STATUS_OK);
    const char *baseline = flag_text(invocation, FLAG_BASELINE, NULL);
    if (!baseline && test->max_slowdown_percent >= 0) {
        if (!promote) {
            return FAIL(error, STATUS_USAGE, "--max-slowdown needs --baseline or --promote");
        }
        baseline = arena_format(invocation->arena, "%s:%s", reference.name, promote);
    }
    TRY(baseline ? as_usage(reference_parse(baseline, &reference, error), error) : STATUS_OK);
    int64_t calls = 0;
    TRY(flag_integer(invocation, FLAG_CALLS, 1, MOST_CALLS, &calls, error));
    *order =
        json_pack("{s:o, s:o, s:s*, s:s*, s:I, s:f, s:i}", "on", flag_list(invocation, FLAG_ON),
                  "without", flag_list(invocation, FLAG_WITHOUT), "baseline", baseline, "promote",
                  promote, "calls", (json_int_t)calls, "max_slowdown_percent",
                  test->max_slowdown_percent, "wait_seconds", RUNNER_WAIT_SECONDS);
    return STATUS_OK;
}

// Every target's plan of a function has the same inputs and results, so the first target's serves.
static Status read_plan(Test *test, Error *error) {
    const Invocation *invocation = test->invocation;
    Client *client = test->connection.client;
    SCOPED(Buffer) bytes = {0};
    TRY(client_get_manifest(client, invocation->operands.items[0], NULL, &bytes, error));
    TRY(manifest_decode(invocation->arena, buffer_bytes(&bytes), &test->manifest, error));
    if (test->manifest.targets.count == 0) {
        return FAIL(error, STATUS_DAMAGED, "the manifest has no target");
    }
    PulledBuild build = {.manifest = test->manifest, .target = test->manifest.targets.items};
    const ManifestFunction *function = NULL;
    TRY(pulled_find_function(&build, flag_text(invocation, FLAG_FUNCTION, NULL), &function, error));
    buffer_clear(&bytes);
    TRY(client_get_blob(client, &function->plan, &bytes, error));
    Bytes kept = buffer_keep(&bytes, invocation->arena);
    return plan_decode(invocation->arena, kept, &test->plan, error);
}

static Status attach_inputs(Test *test, Message *order, Error *error) {
    Arena *arena = test->invocation->arena;
    const Plan *plan = &test->plan;
    NamedTypes inputs = ports_of_plan(arena, plan->inputs.items, plan->inputs.count);
    NamedTypes results = ports_of_plan(arena, plan->results.items, plan->results.count);
    TRY(run_values_read(&test->values, test->invocation, &inputs, &results, error));
    json_t *types = json_array();
    json_object_update_new(order->json,
                           json_pack("{s:o, s:o, s:i}", "function", json_of_text(plan->function),
                                     "inputs", types, "results", results.count));
    size_t total_bytes = 0;
    for (int i = 0; i < inputs.count; i++) {
        const HostTensor *input = &test->values.inputs[i];
        json_array_append_new(types, json_string(tensor_type_text(&input->type).text));
        message_attach(order, host_tensor_bytes(input));
        total_bytes += host_tensor_bytes(input).size;
    }
    return total_bytes <= INPUTS_LIMIT_BYTES
               ? STATUS_OK
               : FAIL(error, STATUS_TOO_LARGE, "a test's inputs hold at most %d MiB",
                      INPUTS_LIMIT_BYTES >> 20);
}

static Status start(Test *test, const Message *order, Error *error) {
    const char *path = arena_format(test->invocation->arena, "/v1/models/%s@%" PRId64 "/test",
                                    test->manifest.name, test->manifest.build);
    SCOPED(Message) reply = {0};
    TRY(client_call(test->connection.client, "POST", path, order, &reply, error));
    json_t *skipped = NULL;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I, s:o}", "test", &test->id, "skipped",
                  &skipped));
    for (size_t i = 0; i < json_array_size(skipped); i++) {
        fprintf(stderr, "croft: warning: %s is left out: the build has no variant for it\n",
                text_of(json_array_get(skipped, i)));
    }
    return STATUS_OK;
}

static Status follow(Test *test, Error *error) {
    const char *path = arena_format(test->invocation->arena, "/v1/tests/%lld?wait=1", test->id);
    SCOPED(Progress) progress = progress_begin();
    for (json_int_t open_runs = 1; open_runs > 0;) {
        TRY(client_call(test->connection.client, "GET", path, NULL, &test->status, error));
        json_t *runs = NULL;
        TRY(json_read(test->status.json, "the farm's reply", error, "{s:I, s:o}", "open_runs",
                      &open_runs, "runs", &runs));
        int64_t count = (int64_t)json_array_size(runs);
        progress_show(&progress, "testing", count - open_runs, count, false);
    }
    return STATUS_OK;
}

static Status read_result(const Message *results, int number, HostTensor *tensor, Buffer *storage,
                          Error *error) {
    return number < results->attachments.count
               ? npy_parse(results->attachments.items[number], tensor, storage, error)
               : FAIL(error, STATUS_FAILED, "the runner gave no result[%d]", number);
}

static Status check_result(const Test *test, const Message *results, int number, Error *error) {
    HostTensor got;
    SCOPED(Buffer) got_storage = {0};
    TRY(read_result(results, number, &got, &got_storage, error));
    const HostTensor *expected = test->values.expected[number];
    HostTensor agreed;
    SCOPED(Buffer) agreed_storage = {0};
    if (!expected && !test->agreed_runner) {
        return STATUS_OK;
    }
    TRY(expected ? STATUS_OK : read_result(&test->agreed, number, &agreed, &agreed_storage, error));
    const HostTensor *right = expected ? expected : &agreed;
    if (tolerance_check(&got, right, tolerance_for(right, test->values.tolerance), error) ==
        STATUS_OK) {
        return STATUS_OK;
    }
    return expected
               ? error_prefix(error, "result[%d] is not as expected", number)
               : error_prefix(error, "result[%d] is not as on %s", number, test->agreed_runner);
}

static Status check_speed(const Test *test, const json_t *run, Error *error) {
    double percent = json_number_value(json_object_get(run, "slowdown_percent"));
    if (test->max_slowdown_percent < 0 || percent <= test->max_slowdown_percent) {
        return STATUS_OK;
    }
    SCOPED(Buffer) blame = {0};
    const json_t *kernel = json_object_get(run, "slower_kernel");
    if (json_is_object(kernel)) {
        buffer_format(&blame, "; %s (line %lld) takes %.4g ms more", text_at(kernel, "name"),
                      json_integer_value(json_object_get(kernel, "line")),
                      json_number_value(json_object_get(kernel, "more_ms")));
    }
    return FAIL(error, STATUS_FAILED,
                "it is %.1f%% slower than the baseline, and %g%% is allowed%s", percent,
                test->max_slowdown_percent, buffer_text(&blame));
}

// Adds to `faults` if the run's results or its speed are wrong.
static Status judge_run(Test *test, const json_t *run, json_t *faults, Error *error) {
    Arena *arena = test->invocation->arena;
    json_int_t id = json_integer_value(json_object_get(run, "run"));
    SCOPED(Message) results = {0};
    TRY(client_call(test->connection.client, "GET",
                    arena_format(arena, "/v1/runs/%lld/results", id), NULL, &results, error));
    Error fault;
    Status status = STATUS_OK;
    for (int i = 0; status == STATUS_OK && i < test->plan.results.count; i++) {
        status = check_result(test, &results, i, &fault);
    }
    if (status == STATUS_OK && !test->agreed_runner) {
        test->agreed = results;
        test->agreed_runner = arena_format(arena, "%s", text_at(run, "runner"));
        results = (Message){0};
    }
    if (status != STATUS_OK || check_speed(test, run, &fault) != STATUS_OK) {
        json_array_append_new(
            faults, json_pack("{s:I, s:o}", "run", id, "failure", json_of_text(fault.message)));
    }
    return STATUS_OK;
}

static Status judge(Test *test, Error *error) {
    SCOPED(Json) faults = json_array();
    const json_t *runs = json_object_get(test->status.json, "runs");
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (!json_is_string(json_object_get(run, "failure"))) {
            TRY(judge_run(test, run, faults, error));
        }
    }
    const char *path = arena_format(test->invocation->arena, "/v1/tests/%lld/verdict", test->id);
    return client_post(test->connection.client, path, json_pack("{s:O}", "faults", faults),
                       &test->status, error);
}

// Names each run that failed.
static Status explain_failure(const Test *test, const json_t *runs, const char *build,
                              Error *error) {
    SCOPED(Buffer) causes = {0};
    int failed = 0;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (!json_is_true(json_object_get(run, "passed"))) {
            buffer_format(&causes, "\n  %s: %s", text_at(run, "runner"), text_at(run, "failure"));
            failed++;
        }
    }
    return FAIL(error, STATUS_FAILED, "%s failed on %d of %zu runners%s%s", build, failed,
                json_array_size(runs),
                flag_given(test->invocation, FLAG_PROMOTE) ? ", and is not promoted" : "",
                buffer_text(&causes));
}

static Status report(const Test *test, bool wanted_baseline, Error *error) {
    const Invocation *invocation = test->invocation;
    const json_t *status = test->status.json;
    const char *name = test->manifest.name;
    const char *build = arena_format(invocation->arena, "%s@%" PRId64, name, test->manifest.build);
    const char *tag = flag_text(invocation, FLAG_PROMOTE, NULL);
    bool compared = json_is_integer(json_object_get(status, "baseline"));
    if (wanted_baseline && !compared) {
        fprintf(stderr, "croft: warning: there is no %s:%s yet, and so no baseline\n", name, tag);
    }
    json_t *runs = json_object_get(status, "runs");
    TRY(print_rows(runs,
                   (const char *[]){"runner", "target", "passed", "median_ms", "memory_bytes",
                                    compared ? "baseline_ms" : NULL, "slowdown_percent", NULL},
                   invocation->json, error));
    if (strcmp(text_at(status, "state"), "passed") != 0) {
        return explain_failure(test, runs, build, error);
    }
    if (tag && !json_is_true(json_object_get(status, "promoted"))) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s passed, and is not promoted: %s:%s was moved, or the build collected, "
                    "during the test",
                    build, name, tag);
    }
    if (tag) {
        fprintf(invocation->json ? stderr : stdout, "%s:%s is now %s\n", name, tag, build);
    }
    return STATUS_OK;
}

static Status command_test(const Invocation *invocation, Error *error) {
    SCOPED(Test) test = {invocation};
    SCOPED(Message) order = {0};
    TRY(describe_test(&test, &order.json, error));
    TRY(connection_open(&test.connection, invocation, error));
    TRY(connection_explain(&test.connection, read_plan(&test, error), error));
    TRY(attach_inputs(&test, &order, error));
    TRY(start(&test, &order, error));
    TRY(follow(&test, error));
    TRY(judge(&test, error));
    return report(&test, json_object_get(order.json, "baseline") != NULL, error);
}

#define TEST_LISTS (FLAG_BIT(INPUT) | FLAG_BIT(EXPECTED_OUTPUT) | FLAG_BIT(ON) | FLAG_BIT(WITHOUT))

const Command COMMAND_TEST = {
    .name = "test",
    .operands = "REF",
    .run = command_test,
    .summary = "Run and time a build on one of the farm's runners of each kind.\n"
               "It fails if a kind that the farm saw in the last week is offline.\n"
               "A result with no --expected_output must be the same on all of them.",
    .example = "croft test resnet@42 --input=@cat.npy --max-slowdown=10% --promote=prod",
    .flags = TEST_LISTS | FLAG_BIT(FUNCTION) | FLAG_BIT(TOLERANCE) | FLAG_BIT(CALLS) |
             FLAG_BIT(BASELINE) | FLAG_BIT(MAX_SLOWDOWN) | FLAG_BIT(PROMOTE) | FLAG_BIT(FARM),
    .repeats = TEST_LISTS,
};
