// Times calls of a model through libcroft, on inputs of zeros in the caller's memory, and prints
// JSON. With a count of 1, the whole process is a start and a first result.
//
//   bench-call REF|BUNDLE CALLS [DEVICE [THREADS]]
#include <croft.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/stopwatch.h"

enum { ROUNDS = 21 };

static void check(CroftStatus status, const CroftError *error) {
    if (status != CROFT_OK) {
        fprintf(stderr, "bench-call: %s\n", error->message);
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

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
    long calls = count > 2 ? strtol(words[2], NULL, 10) : 0;
    if (calls < 1) {
        fputs("usage: bench-call REF|BUNDLE CALLS [DEVICE [THREADS]]\n", stderr);
        return 2;
    }
    CroftOptions options = {count > 3 ? words[3] : NULL,
                            count > 4 ? (int)strtol(words[4], NULL, 10) : 0};
    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftError error;
    double started = stopwatch_seconds();
    check(croft_device_open(&options, &device, &error), &error);
    check(croft_model_open(device, words[1], NULL, &model, &error), &error);
    double opened = stopwatch_seconds();
    const CroftSignature *signature = croft_model_signature(model);
    CroftTensor *inputs = make_tensors(signature->inputs, signature->input_count, false);
    CroftTensor *results = make_tensors(signature->results, signature->result_count, true);

    int rounds = calls < ROUNDS ? 1 : ROUNDS;
    long round_calls = calls / rounds;
    double seconds[ROUNDS];
    for (int round = 0; round < rounds; round++) {
        double start = stopwatch_seconds();
        for (long call = 0; call < round_calls; call++) {
            check(croft_model_call(model, inputs, signature->input_count, results,
                                   signature->result_count, &error),
                  &error);
            for (int i = 0; i < signature->result_count; i++) {
                croft_buffer_release(results[i].buffer);
            }
        }
        seconds[round] = (stopwatch_seconds() - start) / (double)round_calls;
    }
    qsort(seconds, (size_t)rounds, sizeof *seconds, compare_seconds);
    printf("{\"open_ms\": %.4f, \"call_us\": %.4f, \"ended_at\": %.6f}\n", (opened - started) * 1e3,
           seconds[rounds / 2] * 1e6, stopwatch_seconds());
    free_tensors(inputs, signature->input_count);
    free_tensors(results, signature->result_count);
    croft_model_close(model);
    croft_device_close(device);
    return 0;
}
