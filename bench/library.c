// Times each function of libcroft on a pulled model, with inputs of zeros, and prints their seconds
// as JSON. Those of buffers are for all of the model's inputs.
//
//   bench-library REF|BUNDLE
#include <croft.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/stopwatch.h"

enum { ROUNDS = 5, SHORT_CALLS = 1000 };

typedef enum {
    DEVICE_OPEN,
    MODEL_OPEN,
    FIRST_CALL,
    CALL,
    IS_REPLACED,
    BUFFER_CREATE,
    BUFFER_READ,
    BUFFER_RELEASE,
    MODEL_CLOSE,
    DEVICE_CLOSE,
    STEP_COUNT,
} Step;

static const char *const NAMES[STEP_COUNT] = {
    [DEVICE_OPEN] = "croft_device_open",       [MODEL_OPEN] = "croft_model_open",
    [FIRST_CALL] = "croft_model_call, first",  [CALL] = "croft_model_call",
    [IS_REPLACED] = "croft_model_is_replaced", [BUFFER_CREATE] = "croft_buffer_create",
    [BUFFER_READ] = "croft_buffer_read",       [BUFFER_RELEASE] = "croft_buffer_release",
    [MODEL_CLOSE] = "croft_model_close",       [DEVICE_CLOSE] = "croft_device_close",
};

typedef struct {
    double start;
    double least_seconds[STEP_COUNT];
} Clock;

// Charges the time since the last lap to `count` times a step, and returns that of one.
static double lap(Clock *clock, Step step, int count) {
    double seconds = (stopwatch_seconds() - clock->start) / count;
    if (clock->least_seconds[step] == 0 || seconds < clock->least_seconds[step]) {
        clock->least_seconds[step] = seconds;
    }
    clock->start = stopwatch_seconds();
    return seconds;
}

static void check(CroftStatus status, const CroftError *error) {
    if (status != CROFT_OK) {
        fprintf(stderr, "bench-library: %s\n", error->message);
        exit(1);
    }
}

// A dynamic size is 1, and a result that has one stays on the device.
static CroftTensor *make_tensors(const CroftPort *ports, int count, bool are_results) {
    CroftTensor *tensors = calloc((size_t)count + 1, sizeof *tensors);
    for (int i = 0; tensors && i < count; i++) {
        CroftTensor *tensor = &tensors[i];
        *tensor = (CroftTensor){ports[i].element, ports[i].rank,
                                .bytes = croft_element_bytes(ports[i].element)};
        bool dynamic = false;
        for (int axis = 0; axis < tensor->rank; axis++) {
            dynamic |= ports[i].dims[axis] == CROFT_DYNAMIC;
            tensor->dims[axis] = llabs(ports[i].dims[axis]);
            tensor->bytes *= (size_t)tensor->dims[axis];
        }
        tensor->data = are_results && dynamic ? NULL : calloc(tensor->bytes + 1, 1);
    }
    return tensors;
}

static void free_tensors(CroftTensor *tensors, int count) {
    for (int i = 0; i < count; i++) {
        free(tensors[i].data);
    }
    free(tensors);
}

static double time_calls(Clock *clock, Step step, int count, CroftModel *model,
                         const CroftTensor *inputs, CroftTensor *results) {
    const CroftSignature *signature = croft_model_signature(model);
    CroftError error;
    clock->start = stopwatch_seconds();
    for (int call = 0; call < count; call++) {
        check(croft_model_call(model, inputs, signature->input_count, results,
                               signature->result_count, &error),
              &error);
        for (int i = 0; i < signature->result_count; i++) {
            croft_buffer_release(results[i].buffer);
        }
    }
    return lap(clock, step, count);
}

static void time_buffers(Clock *clock, CroftDevice *device, CroftTensor *inputs, int count) {
    CroftError error;
    for (CroftTensor *input = inputs; input < inputs + count; input++) {
        check(croft_buffer_create(device, input->data, input->bytes, &input->buffer, &error),
              &error);
    }
    lap(clock, BUFFER_CREATE, 1);
    for (CroftTensor *input = inputs; input < inputs + count; input++) {
        check(croft_buffer_read(input->buffer, input->data, input->bytes, &error), &error);
    }
    lap(clock, BUFFER_READ, 1);
    for (CroftTensor *input = inputs; input < inputs + count; input++) {
        croft_buffer_release(input->buffer);
    }
    lap(clock, BUFFER_RELEASE, 1);
}

static void time_model(Clock *clock, CroftDevice *device, CroftModel *model) {
    const CroftSignature *signature = croft_model_signature(model);
    CroftTensor *inputs = make_tensors(signature->inputs, signature->input_count, false);
    CroftTensor *results = make_tensors(signature->results, signature->result_count, true);
    bool is_short = time_calls(clock, FIRST_CALL, 1, model, inputs, results) < 1e-4;
    time_calls(clock, CALL, is_short ? SHORT_CALLS : 3, model, inputs, results);
    croft_model_is_replaced(model);
    lap(clock, IS_REPLACED, 1);
    time_buffers(clock, device, inputs, signature->input_count);
    free_tensors(inputs, signature->input_count);
    free_tensors(results, signature->result_count);
    clock->start = stopwatch_seconds();
}

int main(int count, char **words) {
    if (count != 2) {
        fputs("usage: bench-library REF|BUNDLE\n", stderr);
        return 2;
    }
    Clock clock = {stopwatch_seconds()};
    for (int round = 0; round < ROUNDS; round++) {
        CroftDevice *device = NULL;
        CroftModel *model = NULL;
        CroftError error;
        check(croft_device_open(NULL, &device, &error), &error);
        lap(&clock, DEVICE_OPEN, 1);
        check(croft_model_open(device, words[1], NULL, &model, &error), &error);
        lap(&clock, MODEL_OPEN, 1);
        time_model(&clock, device, model);
        croft_model_close(model);
        lap(&clock, MODEL_CLOSE, 1);
        croft_device_close(device);
        lap(&clock, DEVICE_CLOSE, 1);
    }
    for (int step = 0; step < STEP_COUNT; step++) {
        printf("%s\"%s\": %g", step ? ", " : "{", NAMES[step], clock.least_seconds[step]);
    }
    puts("}");
    return 0;
}
