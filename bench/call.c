// Calls a pulled build through libcroft for some seconds, as a C program would, and prints the
// median call's milliseconds.
//
//   bench-call REF SECONDS [FILE.npy 1x3x8]...
//
// Each input's elements are the last bytes of its file. A scalar's shape is the empty string.
#include <croft.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/stopwatch.h"

enum { LEAST_CALLS = 3, MOST_CALLS = 1 << 16, MOST_TENSORS = 256 };

static void require(bool holds, const char *problem) {
    if (!holds) {
        fprintf(stderr, "bench-call: %s\n", problem);
        exit(1);
    }
}

static CroftTensor read_input(CroftElement element, const char *path, char *shape) {
    CroftTensor input = {element, .bytes = croft_element_bytes(element)};
    for (; *shape && input.rank < CROFT_MAX_RANK; shape += *shape == 'x') {
        input.dims[input.rank] = strtoll(shape, &shape, 10);
        input.bytes *= (size_t)input.dims[input.rank++];
    }
    input.data = malloc(input.bytes + 1);
    FILE *file = fopen(path, "rb");
    require(file && input.data && fseek(file, -(long)input.bytes, SEEK_END) == 0 &&
                fread(input.data, 1, input.bytes, file) == input.bytes,
            path);
    fclose(file);
    return input;
}

// The results stay in buffers, which a CPU's caller reads in place.
static double time_call(CroftModel *model, const CroftTensor *inputs, CroftTensor *results) {
    const CroftSignature *signature = croft_model_signature(model);
    CroftError error;
    double start = stopwatch_seconds();
    require(!croft_model_call(model, inputs, signature->input_count, results,
                              signature->result_count, &error),
            error.message);
    for (int i = 0; i < signature->result_count; i++) {
        croft_buffer_release(results[i].buffer);
    }
    return stopwatch_seconds() - start;
}

static int compare_seconds(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

int main(int count, char **words) {
    static CroftTensor inputs[MOST_TENSORS];
    static CroftTensor results[MOST_TENSORS];
    static double seconds[MOST_CALLS];
    require(count >= 3, "usage: bench-call REF SECONDS [FILE.npy SHAPE]...");
    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftError error;
    require(!croft_device_open(NULL, &device, &error) &&
                !croft_model_open(device, words[1], NULL, &model, &error),
            error.message);
    const CroftSignature *signature = croft_model_signature(model);
    require(count == 3 + 2 * signature->input_count, "give a file and a shape for each input");
    require(signature->input_count <= MOST_TENSORS && signature->result_count <= MOST_TENSORS,
            "the model has too many inputs or results");
    for (int i = 0; i < signature->input_count; i++) {
        inputs[i] = read_input(signature->inputs[i].element, words[3 + 2 * i], words[4 + 2 * i]);
    }
    time_call(model, inputs, results);
    int calls = 0;
    double end = stopwatch_seconds() + strtod(words[2], NULL);
    while (calls < LEAST_CALLS || (calls < MOST_CALLS && stopwatch_seconds() < end)) {
        seconds[calls++] = time_call(model, inputs, results);
    }
    qsort(seconds, (size_t)calls, sizeof *seconds, compare_seconds);
    printf("%g\n", 1e3 * seconds[calls / 2]);
    croft_model_close(model);
    croft_device_close(device);
    return 0;
}
