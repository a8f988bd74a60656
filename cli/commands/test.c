// croft test: has the farm's runners run and check a build, and gives the verdict.
#include "cli/commands/test.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "artifacts/reference.h"
#include "cli/farm_choice.h"
#include "cli/run/generation.h"
#include "tester/remote_plan.h"

enum { MOST_CALLS = 1 << 20 };

static Status read_slowdown(const Invocation *invocation, double *percent, Error *error) {
    const char *text = flag_text(invocation, FLAG_MAX_SLOWDOWN, NULL);
    char *end = NULL;
    *percent = text ? strtod(text, &end) : -1;
    if (text && (end == text || strcmp(end, "%") != 0 || !isfinite(*percent) || *percent < 0)) {
        return FAIL(error, STATUS_USAGE,
                    "--max-slowdown takes a percentage such as 10%%, not \"%s\"", text);
    }
    return STATUS_OK;
}

static Status read_drift(const Invocation *invocation, double *share, Error *error) {
    const char *text = flag_text(invocation, FLAG_MAX_DRIFT, NULL);
    char *end = "";
    *share = text ? strtod(text, &end) : -1;
    bool in_percent = strcmp(end, "%") == 0;
    if (text && (end == text || (*end && !in_percent) || !isfinite(*share) || *share < 0)) {
        return FAIL(error, STATUS_USAGE,
                    "--max-drift takes a fraction such as 0.01 or 1%%, not \"%s\"", text);
    }
    *share /= in_percent ? 100 : 1;
    return STATUS_OK;
}

Status test_read_order(const Invocation *invocation, const char *reference, TestOrder *order,
                       Error *error) {
    *order = (TestOrder){.reference = reference,
                         .function = prompts_function(invocation),
                         .values = flag_call_texts(invocation),
                         .on = invocation->flags[FLAG_ON],
                         .without = invocation->flags[FLAG_WITHOUT],
                         .max_slowdown_percent = -1,
                         .max_drift = -1,
                         .new_tokens = prompts_are_given(invocation) ? DEFAULT_NEW_TOKENS : 0};
    TRY(as_usage(reference_parse(reference, &(Reference){0}, error), error));
    TRY(generation_check_flags(invocation, error));
    return flag_integer(invocation, FLAG_NEW_TOKENS, 1, INT32_MAX, &order->new_tokens, error);
}

// What the command line asks of the farm, checked before any work is done.
static Status read_order(const Invocation *invocation, TestOrder *order, Error *error) {
    TRY(test_read_order(invocation, invocation->operands.items[0], order, error));
    order->baseline = flag_text(invocation, FLAG_BASELINE, NULL);
    order->promote = flag_text(invocation, FLAG_PROMOTE, NULL);
    order->force = flag_given(invocation, FLAG_FORCE);
    Reference reference;
    TRY(reference_parse(order->reference, &reference, error));
    TRY(read_slowdown(invocation, &order->max_slowdown_percent, error));
    TRY(read_drift(invocation, &order->max_drift, error));
    TRY(order->promote ? as_usage(name_check("tag", order->promote, error), error) : STATUS_OK);
    order->needs_baseline =
        order->baseline || order->max_slowdown_percent >= 0 || order->max_drift >= 0;
    if (!order->baseline && order->promote) {
        order->baseline = arena_format(invocation->arena, "%s:%s", reference.name, order->promote);
    }
    if (!order->baseline && order->needs_baseline) {
        return FAIL(error, STATUS_USAGE, "--max-%s needs --baseline or --promote",
                    order->max_drift >= 0 ? "drift" : "slowdown");
    }
    TRY(order->baseline ? as_usage(reference_parse(order->baseline, &reference, error), error)
                        : STATUS_OK);
    TRY(flag_integer(invocation, FLAG_CALLS, 1, MOST_CALLS, &order->calls, error));
    return flag_integer(invocation, FLAG_SEED, 0, INT64_MAX, &order->seed, error);
}

// A text goes through the build's own tokenizer.
static Status read_prompt(const Invocation *invocation, const Test *test, HostTensor *prompt,
                          Error *error) {
    Arena *arena = invocation->arena;
    CroftFiles files = {0};
    FOR_EACH (weight, test->manifest.weights) {
        const char *name = manifest_file_name(weight->name);
        if (name && flag_given(invocation, FLAG_PROMPT)) {
            Bytes contents;
            TRY(remote_file_read(test->client, weight, arena, &contents, error));
            PUSH(arena, &files, (CroftFile){name, contents.data, contents.size});
        }
    }
    Prompts prompts = {0};
    TRY(prompts_read(invocation, files, &prompts, error));
    if (prompts.count != 1) {
        return FAIL(error, STATUS_USAGE, "test and tune take exactly one prompt");
    }
    *prompt = (HostTensor){{ELEMENT_I32, 1, {prompts.items[0].count}}, prompts.items[0].items};
    return STATUS_OK;
}

Status test_begin(const Invocation *invocation, Connection *connection, TestOrder *order,
                  Test *test, Error *error) {
    TRY(farm_connect(connection, invocation, error));
    *test = (Test){connection->client, order};
    TRY(connection_explain(connection, test_open(test, error), error));
    return order->new_tokens ? read_prompt(invocation, test, &order->prompt, error) : STATUS_OK;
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
                json_array_size(runs), test->order->promote ? ", so it was not promoted" : "",
                buffer_text(&causes));
}

static void warn_of_unused_baseline(const json_t *runs) {
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (json_is_true(json_object_get(run, "passed")) &&
            !json_is_number(json_object_get(run, "baseline_ms"))) {
            fprintf(stderr,
                    "croft: warning: %s had no baseline: it cannot run the tag's current build on "
                    "these inputs\n",
                    text_at(run, "runner"));
        }
    }
}

static Status report(const Invocation *invocation, const Test *test, Error *error) {
    const json_t *status = test->status.json;
    const char *name = test->manifest.name;
    const char *build = arena_format(invocation->arena, "%s@%" PRId64, name, test->manifest.build);
    const char *tag = test->order->promote;
    bool compared = json_is_integer(json_object_get(status, "baseline"));
    if (test->order->needs_baseline && !compared) {
        fprintf(stderr,
                "croft: warning: there is no %s:%s yet, so there is no baseline to compare with\n",
                name, tag);
    }
    json_t *runs = json_object_get(status, "runs");
    warn_of_unused_baseline(compared ? runs : NULL);
    const char *columns[11] = {"runner", "target", "passed", "median_ms", "memory_bytes"};
    const char **column = &columns[5];
    if (test->order->new_tokens) {
        *column++ = "prompt_tokens_per_second";
        *column++ = "new_tokens_per_second";
    }
    if (compared) {
        *column++ = "baseline_ms";
        *column++ = "slowdown_percent";
        *column++ = "drift";
    }
    TRY(print_rows(runs, columns, invocation->json, error));
    if (strcmp(text_at(status, "state"), "passed") != 0) {
        return explain_failure(test, runs, build, error);
    }
    if (tag && !json_is_true(json_object_get(status, "promoted"))) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s passed, but was not promoted: during the test, %s:%s was moved or `croft "
                    "gc` deleted the build",
                    build, name, tag);
    }
    if (tag) {
        fprintf(invocation->json ? stderr : stdout, "%s:%s is now %s\n", name, tag, build);
    }
    return STATUS_OK;
}

static Status command_test(const Invocation *invocation, Error *error) {
    TestOrder order;
    TRY(read_order(invocation, &order, error));
    SCOPED(Connection) connection = {0};
    SCOPED(Test) test = {0};
    TRY(test_begin(invocation, &connection, &order, &test, error));
    TRY(test_run(&test, error));
    return report(invocation, &test, error);
}

#define TEST_LISTS (FLAG_BIT(INPUT) | FLAG_BIT(EXPECTED_OUTPUT) | FLAG_BIT(ON) | FLAG_BIT(WITHOUT))

static const FlagHelp TEST_HELP[] = {
    {FLAG_SEED, "the seed of random ops, on every runner (default: 0)"},
    {0},
};

const Command COMMAND_TEST = {
    .name = "test",
    .operands = "REF",
    .run = command_test,
    .summary = "Check and time a build on real hardware, before you release it.",
    .details = "It runs on one `croft runner` of each kind of hardware, and exits 1 unless all "
               "pass. It also fails if a kind that was connected in the last week is offline.\n"
               "With no --input, it uses the build's sample. An output with no --expected_output "
               "must have no NaN, be finite wherever the baseline's is, and agree on all runners: "
               "within --tolerance, or within --max-drift if you give only that. With a prompt, "
               "the output is the logits of the prompt's last token.",
    .examples = "croft test resnet@42 --input=@cat.npy --max-slowdown=10% --promote=prod",
    .flags = TEST_LISTS | FLAG_BIT(FUNCTION) | FLAG_BIT(TOLERANCE) | FLAG_BIT(CALLS) |
             FLAG_BIT(SEED) | FLAG_BIT(BASELINE) | FLAG_BIT(MAX_SLOWDOWN) | FLAG_BIT(MAX_DRIFT) |
             FLAG_BIT(PROMOTE) | FLAG_BIT(FORCE) | FLAG_BIT(FARM) | PROMPT_FLAGS |
             FLAG_BIT(NEW_TOKENS),
    .repeats = TEST_LISTS,
    .reworded = TEST_HELP,
};
