// croft test: has the farm's runners run and check a build, and gives the verdict.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "artifacts/reference.h"
#include "cli/connection.h"
#include "terminal/progress.h"
#include "tester/remote_plan.h"
#include "tester/tensor_parts.h"
#include "values/call_values.h"

enum { RUNNER_WAIT_SECONDS = 3, MOST_CALLS = 1 << 20 };

typedef struct {
    const Invocation *invocation;
    Connection connection;
    Manifest manifest;
    Plan plan;
    RunValues values;
    TensorList tensors; // the inputs, and then the expected results
    // Each is negative if any will do.
    double max_slowdown_percent, max_drift;
    json_int_t id;
    Message status;
} Test;

static void Test_release(Test *test) {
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

static Status read_drift(Test *test, Error *error) {
    const char *text = flag_text(test->invocation, FLAG_MAX_DRIFT, NULL);
    char *end = "";
    test->max_drift = text ? strtod(text, &end) : -1;
    bool in_percent = strcmp(end, "%") == 0;
    if (text && (end == text || (*end && !in_percent) || !isfinite(test->max_drift) ||
                 test->max_drift < 0)) {
        return FAIL(error, STATUS_USAGE,
                    "--max-drift takes a share such as 0.01 or 1%%, not \"%s\"", text);
    }
    test->max_drift /= in_percent ? 100 : 1;
    return STATUS_OK;
}

// Whether the test must fail if its baseline cannot be run.
static bool needs_baseline(const Test *test) {
    return flag_given(test->invocation, FLAG_BASELINE) || test->max_slowdown_percent >= 0 ||
           test->max_drift >= 0;
}

// What the command line asks of the farm, checked before any work is done.
static Status describe_test(Test *test, json_t **order, Error *error) {
    const Invocation *invocation = test->invocation;
    Reference reference;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    TRY(read_slowdown(test, error));
    TRY(read_drift(test, error));
    const char *promote = flag_text(invocation, FLAG_PROMOTE, NULL);
    TRY(promote ? as_usage(name_check("tag", promote, error), error) : STATUS_OK);
    const char *baseline = flag_text(invocation, FLAG_BASELINE, NULL);
    if (!baseline && promote) {
        baseline = arena_format(invocation->arena, "%s:%s", reference.name, promote);
    }
    if (!baseline && needs_baseline(test)) {
        return FAIL(error, STATUS_USAGE, "--max-%s needs --baseline or --promote",
                    test->max_drift >= 0 ? "drift" : "slowdown");
    }
    TRY(baseline ? as_usage(reference_parse(baseline, &reference, error), error) : STATUS_OK);
    int64_t calls = 0;
    TRY(flag_integer(invocation, FLAG_CALLS, 1, MOST_CALLS, &calls, error));
    int64_t seed = 0;
    TRY(flag_integer(invocation, FLAG_SEED, 0, INT64_MAX, &seed, error));
    *order = json_pack("{s:I, s:o, s:o, s:s*, s:b, s:s*, s:I, s:f, s:f, s:i}", "seed",
                       (json_int_t)seed, "on", flag_list(invocation, FLAG_ON), "without",
                       flag_list(invocation, FLAG_WITHOUT), "baseline", baseline, "needs_baseline",
                       needs_baseline(test), "promote", promote, "calls", (json_int_t)calls,
                       "max_slowdown_percent", test->max_slowdown_percent, "max_drift",
                       test->max_drift, "wait_seconds", RUNNER_WAIT_SECONDS);
    json_object_set_new(*order, "force", json_boolean(flag_given(invocation, FLAG_FORCE)));
    return STATUS_OK;
}

static Status read_plan(Test *test, Error *error) {
    const Invocation *invocation = test->invocation;
    return remote_plan_read(test->connection.client, invocation->operands.items[0],
                            flag_text(invocation, FLAG_FUNCTION, NULL), invocation->arena,
                            &test->manifest, &test->plan, error);
}

static Status read_values(Test *test, Message *order, Error *error) {
    Arena *arena = test->invocation->arena;
    const Plan *plan = &test->plan;
    NamedTypes inputs = ports_of_plan(arena, plan->inputs.items, plan->inputs.count);
    NamedTypes results = ports_of_plan(arena, plan->results.items, plan->results.count);
    TRY(run_values_read(&test->values, test->invocation, &inputs, &results, error));
    for (int i = 0; i < inputs.count; i++) {
        PUSH(arena, &test->tensors, &test->values.inputs[i]);
    }
    json_t *input_types = tensor_parts_types(test->tensors);
    for (int i = 0; i < results.count; i++) {
        PUSH(arena, &test->tensors, test->values.expected[i]);
    }
    json_object_update_new(
        order->json,
        json_pack("{s:o, s:o, s:o, s:f, s:I}", "function", json_of_text(plan->function), "inputs",
                  input_types, "expected",
                  tensor_parts_types((TensorList){test->values.expected, results.count}),
                  "tolerance", test->values.tolerance, "parts",
                  (json_int_t)tensor_parts_count(test->tensors)));
    return STATUS_OK;
}

static Status send_part(void *context, int64_t number, Message *part, Error *error) {
    const Test *test = context;
    const char *path = arena_format(test->invocation->arena, "/v1/tests/%lld/parts", test->id);
    part->json = json_pack("{s:I}", "part", (json_int_t)number);
    SCOPED(Message) reply = {0};
    return client_call(test->connection.client, "POST", path, part, &reply, error);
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
    return tensor_parts_send(test->tensors, send_part, test, error);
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

// The runners have checked their results.
static Status judge(Test *test, Error *error) {
    SCOPED(Json) faults = json_array();
    const json_t *runs = json_object_get(test->status.json, "runs");
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        Error fault;
        if (!json_is_string(json_object_get(run, "failure")) &&
            check_speed(test, run, &fault) != STATUS_OK) {
            json_array_append_new(faults,
                                  json_pack("{s:O, s:o}", "run", json_object_get(run, "run"),
                                            "failure", json_of_text(fault.message)));
        }
    }
    const char *path = arena_format(test->invocation->arena, "/v1/tests/%lld/verdict", test->id);
    return client_post(test->connection.client, path,
                       json_pack("{s:O, s:b}", "faults", faults, "force",
                                 flag_given(test->invocation, FLAG_FORCE)),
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

static void warn_of_unused_baseline(const json_t *runs) {
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (json_is_true(json_object_get(run, "passed")) &&
            !json_is_number(json_object_get(run, "baseline_ms"))) {
            fprintf(stderr,
                    "croft: warning: %s cannot run the build that is replaced with these inputs, "
                    "and so had no baseline\n",
                    text_at(run, "runner"));
        }
    }
}

static Status report(const Test *test, Error *error) {
    const Invocation *invocation = test->invocation;
    const json_t *status = test->status.json;
    const char *name = test->manifest.name;
    const char *build = arena_format(invocation->arena, "%s@%" PRId64, name, test->manifest.build);
    const char *tag = flag_text(invocation, FLAG_PROMOTE, NULL);
    bool compared = json_is_integer(json_object_get(status, "baseline"));
    if (needs_baseline(test) && !compared) {
        fprintf(stderr, "croft: warning: there is no %s:%s yet, and so no baseline\n", name, tag);
    }
    json_t *runs = json_object_get(status, "runs");
    warn_of_unused_baseline(compared ? runs : NULL);
    TRY(print_rows(runs,
                   (const char *[]){"runner", "target", "passed", "median_ms", "memory_bytes",
                                    compared ? "baseline_ms" : NULL, "slowdown_percent", "drift",
                                    NULL},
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
    TRY(read_values(&test, &order, error));
    TRY(start(&test, &order, error));
    TRY(follow(&test, error));
    TRY(judge(&test, error));
    return report(&test, error);
}

#define TEST_LISTS (FLAG_BIT(INPUT) | FLAG_BIT(EXPECTED_OUTPUT) | FLAG_BIT(ON) | FLAG_BIT(WITHOUT))

const Command COMMAND_TEST = {
    .name = "test",
    .operands = "REF",
    .run = command_test,
    .summary = "Run and time a build on one of the farm's runners of each kind.\n"
               "It fails if a kind that the farm saw in the last week is offline.\n"
               "A result with no --expected_output must be the same on all of them,\n"
               "not NaN, and finite wherever the baseline's is.",
    .example = "croft test resnet@42 --input=@cat.npy --max-slowdown=10% --promote=prod",
    .flags = TEST_LISTS | FLAG_BIT(FUNCTION) | FLAG_BIT(TOLERANCE) | FLAG_BIT(CALLS) |
             FLAG_BIT(SEED) | FLAG_BIT(BASELINE) | FLAG_BIT(MAX_SLOWDOWN) | FLAG_BIT(MAX_DRIFT) |
             FLAG_BIT(PROMOTE) | FLAG_BIT(FORCE) | FLAG_BIT(FARM),
    .repeats = TEST_LISTS,
};
