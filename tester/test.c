#include "tester/test.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "base/seed.h"
#include "base/stopwatch.h"
#include "terminal/output.h"
#include "terminal/progress.h"
#include "tester/remote_plan.h"
#include "tester/tensor_parts.h"

enum { RUNNER_WAIT_SECONDS = 3 };

Status test_open(Test *test, Error *error) {
    return remote_plan_read(test->client, test->order->reference, test->order->function,
                            &test->arena, &test->manifest, &test->plan, error);
}

static json_t *json_of_order(const TestOrder *order) {
    return json_pack("{s:I, s:o, s:o, s:s*, s:b, s:s*, s:I, s:f, s:f, s:i, s:b}", "seed",
                     (json_int_t)order->seed, "on", json_of_texts(order->on), "without",
                     json_of_texts(order->without), "baseline", order->baseline, "needs_baseline",
                     order->needs_baseline, "promote", order->promote, "calls",
                     (json_int_t)order->calls, "max_slowdown_percent", order->max_slowdown_percent,
                     "max_drift", order->max_drift, "wait_seconds", RUNNER_WAIT_SECONDS, "force",
                     order->force);
}

// Floats are spread over (-1, 1), and all else is 0, which is a valid index.
static Status make_up_inputs(Arena *arena, const NamedTypes *inputs, TensorList *tensors,
                             Error *error) {
    Seed seed = {true};
    FOR_EACH (input, *inputs) {
        int64_t bytes = tensor_type_bytes(&input->type);
        if (bytes < 0) {
            return FAIL(error, STATUS_USAGE,
                        "input %d (%s) has dynamic sizes: give a typical --input for each input",
                        tensors->count, tensor_type_text(&input->type).text);
        }
        ElementType type = input->type.element;
        int width = element_info(type)->bytes;
        uint8_t *data = NEW_ARRAY(arena, uint8_t, bytes);
        for (int64_t i = 0; element_is_float(type) && i < bytes; i += width) {
            uint64_t bits = element_from_double(type, (int16_t)seed_word(&seed, i) / 32768.0);
            memcpy(data + i, &bits, (size_t)width);
        }
        HostTensor *tensor = NEW(arena, HostTensor);
        *tensor = (HostTensor){input->type, data};
        PUSH(arena, tensors, tensor);
        seed.call++;
    }
    return STATUS_OK;
}

// Lists the inputs of the build's sample, if it has one for the function under test.
static Status take_sample(Test *test, TensorList *tensors, Error *error) {
    const ManifestWeight *file = manifest_weight(&test->manifest, MANIFEST_FILE_PREFIX SAMPLE_FILE);
    if (!file) {
        return STATUS_OK;
    }
    Bytes contents;
    TRY(remote_file_read(test->client, file, &test->arena, &contents, error));
    TRY(sample_decode(contents, &test->sample, error));
    if (strcmp(test->sample.function, test->plan.function) == 0) {
        FOR_EACH (input, test->sample.inputs) {
            PUSH(&test->arena, tensors, &input->tensor);
        }
    }
    return STATUS_OK;
}

// Lists the inputs and then the expected results, and describes them in `request`.
static Status read_values(Test *test, json_t *request, TensorList *tensors, Error *error) {
    Arena *arena = &test->arena;
    const Plan *plan = &test->plan;
    NamedTypes inputs = ports_of_plan(arena, plan->inputs.items, plan->inputs.count);
    NamedTypes results = ports_of_plan(arena, plan->results.items, plan->results.count);
    const TestOrder *order = test->order;
    if (order->new_tokens) {
        inputs = results = (NamedTypes){0};
        PUSH(arena, &results, (NamedType){"logits", {ELEMENT_F32, 1, {DYNAMIC_SIZE}}});
        PUSH(arena, tensors, &order->prompt);
        json_object_set_new(request, "new_tokens", json_integer(order->new_tokens));
    }
    if (order->tuning_seconds) {
        json_object_set_new(request, "tuning",
                            json_pack("{s:I, s:b}", "seconds", (json_int_t)order->tuning_seconds,
                                      "again", order->tunes_again));
    }
    if (order->tuning_seconds && order->values.inputs.count == 0) {
        TRY(make_up_inputs(arena, &inputs, tensors, error));
        inputs.count = 0;
    }
    if (inputs.count > 0 && order->values.inputs.count == 0) {
        TRY(take_sample(test, tensors, error));
        inputs.count = tensors->count > 0 ? 0 : inputs.count;
    }
    TRY(call_values_read(&test->values, arena, &order->values, &inputs, &results, error));
    for (int i = 0; i < inputs.count; i++) {
        PUSH(arena, tensors, &test->values.inputs[i]);
    }
    json_t *input_types = tensor_parts_types(*tensors);
    for (int i = 0; i < results.count; i++) {
        PUSH(arena, tensors, test->values.expected[i]);
    }
    json_object_update_new(
        request, json_pack("{s:o, s:o, s:o, s:f, s:I}", "function",
                           json_of_text(order->new_tokens ? order->function : plan->function),
                           "inputs", input_types, "expected",
                           tensor_parts_types((TensorList){test->values.expected, results.count}),
                           "tolerance", test->values.tolerance, "parts",
                           (json_int_t)tensor_parts_count(*tensors)));
    return STATUS_OK;
}

static Status send_part(void *context, int64_t number, Message *part, Error *error) {
    Test *test = context;
    const char *path = arena_format(&test->arena, "/v1/tests/%lld/parts", test->id);
    part->json = json_pack("{s:I}", "part", (json_int_t)number);
    SCOPED(Message) reply = {0};
    return client_call(test->client, "POST", path, part, &reply, error);
}

static Status start(Test *test, const Message *request, TensorList tensors, Error *error) {
    const char *path = arena_format(&test->arena, "/v1/models/%s@%" PRId64 "/test",
                                    test->manifest.name, test->manifest.build);
    SCOPED(Message) reply = {0};
    TRY(client_call(test->client, "POST", path, request, &reply, error));
    json_t *skipped = NULL;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I, s:o}", "test", &test->id, "skipped",
                  &skipped));
    for (size_t i = 0; i < json_array_size(skipped); i++) {
        fprintf(
            stderr,
            "croft: warning: skipping the runner %s: the build is not compiled for its hardware\n",
            text_of(json_array_get(skipped, i)));
    }
    return tensor_parts_send(tensors, send_part, test, error);
}

// The gain is that of the kind of runner that has found most.
static void show_tuning(const Test *test, Progress *progress, double seconds) {
    const json_t *kinds = json_object_get(test->status.json, "tuning");
    double saved = 0;
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        saved = fmax(saved,
                     json_number_value(json_object_get(json_array_get(kinds, i), "saved_share")));
    }
    char doing[64];
    snprintf(doing, sizeof doing, "tuning, %.2fx so far", 1 / (1 - fmin(saved, 0.99)));
    int64_t whole = test->order->tuning_seconds;
    progress_show(progress, doing, smaller((int64_t)seconds, whole), whole, false);
}

static Status follow(Test *test, Error *error) {
    const char *path = arena_format(&test->arena, "/v1/tests/%lld?wait=1", test->id);
    SCOPED(Progress) progress = progress_begin();
    double started = stopwatch_seconds();
    for (json_int_t open_runs = 1; open_runs > 0;) {
        TRY(client_call(test->client, "GET", path, NULL, &test->status, error));
        json_t *runs = NULL;
        TRY(json_read(test->status.json, "the farm's reply", error, "{s:I, s:o}", "open_runs",
                      &open_runs, "runs", &runs));
        int64_t count = (int64_t)json_array_size(runs);
        if (test->order->tuning_seconds) {
            show_tuning(test, &progress, stopwatch_seconds() - started);
        } else {
            progress_show(&progress, "testing", count - open_runs, count, false);
        }
    }
    return STATUS_OK;
}

static Status check_speed(const Test *test, const json_t *run, Error *error) {
    double percent = json_number_value(json_object_get(run, "slowdown_percent"));
    if (test->order->max_slowdown_percent < 0 || percent <= test->order->max_slowdown_percent) {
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
                test->order->max_slowdown_percent, buffer_text(&blame));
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
    const char *path = arena_format(&test->arena, "/v1/tests/%lld/verdict", test->id);
    return client_post(test->client, path,
                       json_pack("{s:O, s:b}", "faults", faults, "force", test->order->force),
                       &test->status, error);
}

Status test_run(Test *test, Error *error) {
    SCOPED(Message) request = {.json = json_of_order(test->order)};
    TensorList tensors = {0};
    TRY(read_values(test, request.json, &tensors, error));
    TRY(start(test, &request, tensors, error));
    TRY(follow(test, error));
    return judge(test, error);
}

void Test_release(Test *test) {
    Message_release(&test->status);
    CallValues_release(&test->values);
    Sample_release(&test->sample);
    Arena_release(&test->arena);
}
