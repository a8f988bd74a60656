// croft tune: has runners search for faster schedules, and makes a build that uses them.
#include "cli/commands/tune.h"

#include <inttypes.h>
#include <string.h>

#include "artifacts/reference.h"
#include "base/random.h"
#include "cli/commands/runner.h"
#include "cli/commands/test.h"
#include "cli/farm_choice.h"
#include "submit/submission.h"
#include "tester/service.h"

enum { DEFAULT_SECONDS = 60, MOST_SECONDS = 86400 };

static Status read_order(const Invocation *invocation, const char *reference, TestOrder *order,
                         Error *error) {
    TRY(test_read_order(invocation, reference, order, error));
    order->tuning_seconds = DEFAULT_SECONDS;
    order->tunes_again = flag_given(invocation, FLAG_AGAIN);
    FOR_EACH (tag, invocation->flags[FLAG_TAG]) {
        TRY(as_usage(name_check("tag", *tag, error), error));
    }
    bool names_device = flag_given(invocation, FLAG_DEVICE) ||
                        flag_given(invocation, FLAG_TARGET) || flag_given(invocation, FLAG_THREADS);
    if (farm_url(invocation) ? names_device : order->on.count + order->without.count > 0) {
        return FAIL(error, STATUS_USAGE,
                    "on a farm, --on and --without choose the runners that tune; with no farm, "
                    "--device, --target and --threads describe this machine");
    }
    return flag_integer(invocation, FLAG_SECONDS, 1, MOST_SECONDS, &order->tuning_seconds, error);
}

// With no --device, a build that has no code for any CPU is tuned on the GPU.
static const char *default_device(const Manifest *manifest) {
    FOR_EACH (built, manifest->targets) {
        if (strcmp(target_device_kind(&built->target), "cpu") == 0) {
            return "cpu";
        }
    }
    return "vulkan";
}

// Its label keeps the test from any other runner of the store.
static Status run_here(const Invocation *invocation, Connection *connection, Test *test,
                       TestOrder *order, Error *error) {
    Arena *arena = invocation->arena;
    Invocation here = *invocation;
    if (!flag_given(invocation, FLAG_DEVICE)) {
        PUSH(arena, &here.flags[FLAG_DEVICE], default_device(&test->manifest));
    }
    here.flags[FLAG_NAME] = (TextList){0};
    PUSH(arena, &here.flags[FLAG_NAME],
         arena_format(arena, "tune:%s", flag_text(&here, FLAG_DEVICE, "")));
    PUSH(arena, &here.flags[FLAG_RUNNER_LABEL], arena_format(arena, "%.16s", random_text().text));
    order->on = here.flags[FLAG_RUNNER_LABEL];
    SCOPED(Json) description = NULL;
    TRY(runner_describe(&here, &description, error));
    RunnerOptions options = {description, runner_child_flags(&here), RUNNER_JOB_SECONDS,
                             .cache_bytes = 0}; // the farm in this home has every build
    SCOPED(OpenLocalRunner) runner = NULL;
    TRY(local_runner_start(&connection->address, &options, &runner, error));
    return test_run(test, error);
}

static json_int_t total_of(const json_t *runs, const char *key) {
    json_int_t total = 0;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        total += json_integer_value(json_object_get(json_array_get(runs, i), key));
    }
    return total;
}

// Lists the hardware that is to get a new plan. A failure on any kind of runner makes no build.
static Status read_runs(Arena *arena, json_t *runs, TextList *retuned, Error *error) {
    SCOPED(Buffer) causes = {0};
    for (size_t i = 0; i < json_array_size(runs); i++) {
        json_t *run = json_array_get(runs, i);
        if (text_at(run, "failure")[0]) {
            buffer_format(&causes, "\n  %s: %s", text_at(run, "runner"), text_at(run, "failure"));
        }
        if (json_is_true(json_object_get(run, "changed"))) {
            PUSH(arena, retuned, text_at(run, "hardware"));
        }
        if (json_is_true(json_object_get(run, "busy"))) {
            fprintf(stderr,
                    "croft: warning: %s was busy with other work, so some timings were discarded. "
                    "Tune with --again when it is idle\n",
                    text_at(run, "runner"));
        }
        json_object_del(run, "saved_share");
    }
    return causes.size ? FAIL(error, STATUS_FAILED,
                              "tuning failed; what was measured is kept for the next try%s",
                              buffer_text(&causes))
                       : STATUS_OK;
}

static Status move_tags(const Invocation *invocation, Client *client, const char *build,
                        Error *error) {
    const char *path = arena_format(invocation->arena, "/v1/models/%s/tag", build);
    FOR_EACH (tag, invocation->flags[FLAG_TAG]) {
        SCOPED(Message) reply = {0};
        TRY(client_post(
            client, path,
            json_pack("{s:s, s:b}", "tag", *tag, "force", flag_given(invocation, FLAG_FORCE)),
            &reply, error));
    }
    return STATUS_OK;
}

static void print_outcome(const json_t *summary, const char *old, const char *new) {
    print_table(
        json_object_get(summary, "runs"),
        (const char *[]){"hardware", "target", "measured", "reused", "before_ms", "after_ms", NULL},
        "");
    if (strcmp(old, new) != 0) {
        printf("%s is the tuned build\n", new);
    } else if (json_integer_value(json_object_get(summary, "measured")) > 0) {
        printf("nothing made the model faster, so %s stays as it is\n", old);
    } else {
        printf("%s stays as it is: its kernels are already tuned. Use --again to search further\n",
               old);
    }
}

static Status conclude(const Invocation *invocation, Connection *connection, const Test *test,
                       json_t **summary, Error *error) {
    Arena *arena = invocation->arena;
    json_t *runs = json_object_get(test->status.json, "tuning");
    if (json_array_size(runs) == 0) {
        return FAIL(error, STATUS_UNSUPPORTED, "the farm is too old to tune: upgrade it");
    }
    SCOPED(Json) labels = json_object();
    BuildOrder order = {test->manifest.name, .labels = labels};
    TRY(read_runs(arena, runs, &order.retuned, error));
    json_int_t build = test->manifest.build;
    const char *old = arena_format(arena, "%s@%lld", order.name, build);
    if (order.retuned.count > 0) {
        SCOPED(Json) rebuilt = NULL;
        TRY(submit_rebuild(connection, &order, old, &rebuilt, error));
        build = json_integer_value(json_object_get(rebuilt, "build"));
    }
    const char *new = arena_format(arena, "%s@%lld", order.name, build);
    *summary =
        json_pack("{s:s, s:I, s:I, s:I, s:O}", "name", order.name, "build", build, "measured",
                  total_of(runs, "measured"), "reused", total_of(runs, "reused"), "runs", runs);
    if (!invocation->json) {
        print_outcome(*summary, old, new);
    }
    return move_tags(invocation, connection->client, new, error);
}

Status tune_build(const Invocation *invocation, const char *reference, json_t **summary,
                  Error *error) {
    TestOrder order;
    TRY(read_order(invocation, reference, &order, error));
    SCOPED(Connection) connection = {0};
    SCOPED(Test) test = {0};
    TRY(test_begin(invocation, &connection, &order, &test, error));
    TRY(connection.embedded ? run_here(invocation, &connection, &test, &order, error)
                            : test_run(&test, error));
    return conclude(invocation, &connection, &test, summary, error);
}

static Status command_tune(const Invocation *invocation, Error *error) {
    SCOPED(Json) summary = NULL;
    TRY(tune_build(invocation, invocation->operands.items[0], &summary, error));
    return invocation->json ? print_json(json_incref(summary), error) : STATUS_OK;
}

static const FlagHelp TUNE_HELP[] = {
    {FLAG_TAG, "point this tag at the tuned build"},
    {FLAG_DEVICE, "with no farm, the device to tune for: cpu, vulkan or vulkan:N (default: cpu)"},
    {0},
};

const Command COMMAND_TUNE = {
    .name = "tune",
    .operands = "REF",
    .run = command_tune,
    .summary = "Search for faster kernels on your hardware, and make a build that uses them.",
    .details = "On a farm, it tunes on each kind of `croft runner`. With no farm, it tunes for "
               "this machine. Later builds reuse the results. A model with dynamic shapes needs "
               "inputs or a prompt of a typical size.",
    .examples = "croft tune resnet --input=@cat.npy --seconds=120 --tag=staging",
    .flags = TUNING_FLAGS | FLAG_BIT(TARGET) | FLAG_BIT(TAG) | FLAG_BIT(FORCE) | FLAG_BIT(FARM),
    .repeats = TUNING_LISTS | FLAG_BIT(TAG),
    .reworded = TUNE_HELP,
};
