// A program of a user, built on the croft.h of a release. It calls each function of 0.1.0.
//
//   caller SOURCE DEVICE BATCH HEIGHT < INPUT > RESULT
//
// SOURCE is the model `picture` of make.py. Both streams hold raw f32 elements.
#include <croft.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 16, WIDTH = 8, CLASSES = 10, MOST_ELEMENTS = 1 << 14 };

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        exit(1);
    }
}

static void check_signature(const CroftSignature *signature) {
    require(strcmp(signature->name, "picture") == 0 && signature->build == 2 &&
                signature->target[0] && strcmp(signature->function, "main") == 0 &&
                signature->input_count == 1 && signature->result_count == 1,
            "the signature is wrong");
    const CroftPort *x = &signature->inputs[0];
    const CroftPort *y = &signature->results[0];
    require(strcmp(x->name, "x") == 0 && x->element == CROFT_F32 && x->rank == 4 &&
                x->dims[0] == CROFT_DYNAMIC && x->dims[3] == WIDTH && y->dims[1] == CLASSES,
            "the ports are wrong");
}

// Calls the model on the caller's memory, and then on buffers, which must give the same.
static void call(CroftDevice *device, CroftModel *model, CroftTensor input) {
    CroftError error;
    float first[MOST_ELEMENTS];
    float second[MOST_ELEMENTS];
    CroftTensor result = {.data = first, .bytes = sizeof(float)};
    require(croft_model_call(model, &input, 1, &result, 1, &error) == CROFT_TOO_SMALL &&
                error.status == CROFT_TOO_SMALL && result.dims[0] == input.dims[0],
            "a result that does not fit is not reported");
    size_t bytes = (size_t)result.dims[0] * CLASSES * croft_element_bytes(result.element);
    result.bytes = bytes;
    require(!croft_model_call(model, &input, 1, &result, 1, &error), error.message);
    fwrite(first, 1, bytes, stdout);

    CroftTensor kept = {0};
    require(!croft_buffer_create(device, input.data, input.bytes, &input.buffer, &error) &&
                !croft_model_call(model, &input, 1, &kept, 1, &error) &&
                !croft_buffer_read(kept.buffer, second, bytes, &error),
            error.message);
    const void *in_place = croft_buffer_data(kept.buffer);
    require(croft_buffer_bytes(kept.buffer) == bytes && memcmp(first, second, bytes) == 0 &&
                (!in_place || memcmp(first, in_place, bytes) == 0),
            "buffers give another result");
    croft_buffer_release(input.buffer);
    croft_buffer_release(kept.buffer);
}

int main(int count, char **words) {
    require(count == 5, "usage: caller SOURCE DEVICE BATCH HEIGHT");
    float x[MOST_ELEMENTS];
    CroftTensor input = {
        .element = CROFT_F32,
        .rank = 4,
        .dims = {strtol(words[3], NULL, 10), CHANNELS, strtol(words[4], NULL, 10), WIDTH},
        .data = x,
        .bytes = fread(x, 1, sizeof x, stdin),
    };
    CroftOptions options = {.device = words[2], .threads = 1, .copy_weights = true, .farm = ""};
    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftError error;
    require(!croft_device_open(&options, &device, &error), error.message);
    require(croft_version()[0] && croft_device_home(device)[0] == '/', "there is no home");
    require(croft_model_open(device, "absent", NULL, &model, &error) == CROFT_NOT_FOUND &&
                strstr(error.message, "absent"),
            "a missing model is not reported");
    require(!croft_model_open(device, words[1], NULL, &model, &error), error.message);
    check_signature(croft_model_signature(model));
    require(!croft_model_is_replaced(model), "the model is said to be replaced");
    call(device, model, input);
    croft_model_close(model);
    croft_device_close(device);
    return 0;
}
