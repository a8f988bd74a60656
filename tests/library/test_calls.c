// libcroft through its header alone. CROFT_HOME has pulled tests/library/model.mlir as "model",
// for the device that the first argument names.
#include <croft.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **device_name)

static void assert_outcome(CroftStatus status, const CroftError *error, CroftStatus wanted,
                           const char *words) {
    if (status != wanted ||
        (status && (error->status != status || !strstr(error->message, words)))) {
        fail_msg("status %d: %s", status, status ? error->message : "");
    }
}

#define ASSERT_OK(call) assert_outcome((call), &error, CROFT_OK, "")
#define ASSERT_FAILS(call, status, words) assert_outcome((call), &error, (status), (words))

static CroftDevice *open_device(void **name, int threads) {
    CroftDevice *device = NULL;
    CroftError error;
    ASSERT_OK(croft_device_open(&(CroftOptions){*name, threads}, &device, &error));
    return device;
}

static CroftModel *open_on(CroftDevice *device, const char *function) {
    CroftModel *model = NULL;
    CroftError error;
    ASSERT_OK(croft_model_open(device, "model", function, &model, &error));
    return model;
}

// The model outlives its device's handle.
static CroftModel *open_model(void **name, const char *function, int threads) {
    CroftDevice *device = open_device(name, threads);
    CroftModel *model = open_on(device, function);
    croft_device_close(device);
    return model;
}

static CroftTensor vector(CroftElement element, int64_t count, void *data) {
    return (CroftTensor){element, 1, {count}, data, (size_t)count * croft_element_bytes(element)};
}

TEST(a_signature_names_the_build_and_its_ports) {
    CroftModel *model = open_model(device_name, "add", 0);
    const CroftSignature *signature = croft_model_signature(model);
    assert_string_equal(signature->name, "model");
    assert_string_equal(signature->function, "add");
    assert_true(signature->build > 0 && signature->input_count == 2 &&
                signature->result_count == 1);
    assert_string_equal(signature->inputs[0].name, "total");
    const CroftPort *result = &signature->results[0];
    assert_true(result->element == CROFT_I32 && result->rank == 1);
    assert_int_equal(result->dims[0], CROFT_DYNAMIC);
    assert_false(croft_model_is_replaced(model));
    croft_model_close(model);
}

TEST(results_land_in_the_callers_memory_and_nowhere_near_it) {
    CroftModel *model = open_model(device_name, "echo", 0);
    int8_t x[] = {1, -2, 3};
    uint16_t halves[] = {0x3F80, 0xC000, 7, 7, 7};
    bool truth = true;
    int8_t bytes[] = {9, 9, 9, 9, 9, 9, 9, 9, 9, 9};
    CroftTensor inputs[] = {vector(CROFT_I8, 3, x),
                            vector(CROFT_BF16, 2, halves),
                            {CROFT_BOOL, .data = &truth, .bytes = 1}};
    CroftTensor results[] = {{.data = bytes + 1, .bytes = 3},
                             {.data = bytes + 5, .bytes = 3},
                             {.data = halves + 2, .bytes = 6},
                             {.data = bytes + 9, .bytes = 1}};
    CroftError error;
    ASSERT_OK(croft_model_call(model, inputs, 3, results, 4, &error));
    assert_memory_equal(bytes, ((int8_t[]){9, 1, -2, 3, 9, 1, -2, 3, 9, 0}), sizeof bytes);
    assert_memory_equal(halves, ((uint16_t[]){0x3F80, 0xC000, 0x4000, 0xC080, 7}), sizeof halves);
    assert_true(results[2].element == CROFT_BF16 && results[2].rank == 1 && results[3].rank == 0);
    croft_model_close(model);
}

TEST(a_loop_carries_its_state_through_either_kind_of_result) {
    CroftModel *model = open_model(device_name, "count", 0);
    for (int32_t steps = 0; steps < 6; steps++) {
        int32_t x[] = {10, 20};
        int32_t y[2];
        CroftTensor inputs[] = {vector(CROFT_I32, 2, x), {CROFT_I32, .data = &steps, .bytes = 4}};
        CroftTensor result = {.data = steps % 3 ? y : NULL, .bytes = sizeof y};
        CroftError error;
        ASSERT_OK(croft_model_call(model, inputs, 2, &result, 1, &error));
        ASSERT_OK(result.data ? CROFT_OK : croft_buffer_read(result.buffer, y, sizeof y, &error));
        croft_buffer_release(result.buffer);
        assert_true(y[steps % 2] == 10 + steps && y[1 - (steps % 2)] == 20 + steps);
        assert_true(x[0] == 10 && x[1] == 20);
    }
    croft_model_close(model);
}

static void add_vectors(CroftModel *model, int calls) {
    for (int i = 0; i < calls; i++) {
        int32_t x[100] = {0};
        int32_t y[100];
        CroftTensor inputs[] = {vector(CROFT_I32, 100, x), vector(CROFT_I32, 100, x)};
        CroftError error;
        ASSERT_OK(croft_model_call(model, inputs, 2, &(CroftTensor){.data = y, .bytes = sizeof y},
                                   1, &error));
    }
}

static CroftKernelProfile sum_of_profile(CroftModel *model) {
    CroftKernelProfile sum = {0};
    CroftKernelProfile kernel;
    for (int i = 0; croft_model_read_profile(model, i, &kernel); i++) {
        sum.name = kernel.name;
        sum.line = kernel.dispatches ? kernel.line : sum.line;
        sum.dispatches += kernel.dispatches;
        sum.seconds += kernel.seconds;
        sum.bytes += kernel.bytes;
    }
    return sum;
}

TEST(a_profile_counts_the_calls_from_its_start_to_its_stop) {
    CroftModel *model = open_model(device_name, "add", 1);
    add_vectors(model, 1);
    assert_int_equal(sum_of_profile(model).dispatches, 0);
    for (int calls = 3; calls >= 2; calls--) {
        croft_model_profile(model, true);
        add_vectors(model, calls);
        croft_model_profile(model, false);
        add_vectors(model, 1);
        CroftKernelProfile sum = sum_of_profile(model);
        assert_int_equal(sum.dispatches, calls);
        assert_int_equal(sum.line, 7);
        assert_true(sum.seconds > 0 && sum.bytes == calls * 3 * 400.0);
        assert_string_equal(sum.name, "(copies)");
    }
    assert_false(croft_model_read_profile(model, -1, &(CroftKernelProfile){0}));
    croft_model_close(model);
}

TEST(a_result_of_unknown_size_says_what_it_needs) {
    CroftModel *model = open_model(device_name, "top", 0);
    float x[] = {3, 9, 1, 7, 5};
    float values[] = {0, 0, -1};
    int32_t k = 3;
    CroftTensor inputs[] = {vector(CROFT_F32, 5, x), {CROFT_I32, .data = &k, .bytes = 4}};
    CroftTensor results[] = {{.data = values, .bytes = 8}, {0}};
    CroftError error;
    ASSERT_FAILS(croft_model_call(model, inputs, 2, results, 2, &error), CROFT_TOO_SMALL,
                 "12 bytes");
    assert_true(results[0].dims[0] == 3 && results[1].dims[0] == 3 && !results[1].buffer);
    k = 6;
    ASSERT_FAILS(croft_model_call(model, inputs, 2, results, 2, &error), CROFT_INVALID, "k is 6");
    for (k = 0; k <= 2; k += 2) {
        int32_t places[] = {0, 0};
        ASSERT_OK(croft_model_call(model, inputs, 2, results, 2, &error));
        assert_int_equal(croft_buffer_bytes(results[1].buffer), 4 * k);
        ASSERT_OK(croft_buffer_read(results[1].buffer, places, (size_t)k * 4, &error));
        ASSERT_FAILS(croft_buffer_read(results[1].buffer, x, 12, &error), CROFT_INVALID,
                     "12 bytes");
        assert_true(k == 0 || (places[0] == 1 && places[1] == 3));
        croft_buffer_release(results[1].buffer);
    }
    assert_memory_equal(values, ((float[]){9, 7, -1}), sizeof values);
    croft_model_close(model);
}

TEST(a_tensor_stays_on_the_device_between_calls_and_models) {
    enum { COUNT = 70001, CALLS = 10 };
    CroftDevice *device = open_device(device_name, 0);
    CroftModel *models[] = {open_on(device, "add"), open_on(device, "add")};
    int32_t *x = calloc(COUNT, sizeof *x);
    CroftTensor inputs[] = {vector(CROFT_I32, COUNT, NULL), vector(CROFT_I32, COUNT, x)};
    CroftError error;
    ASSERT_OK(croft_buffer_create(device, x, COUNT * sizeof *x, &inputs[0].buffer, &error));
    for (int i = 0; i < COUNT; i++) {
        x[i] = i;
    }
    const void *earlier[CALLS]; // their memory is reused
    for (int call = 0; call < CALLS; call++) {
        CroftTensor result = {0};
        ASSERT_OK(croft_model_call(models[call % 2], inputs, 2, &result, 1, &error));
        croft_buffer_release(inputs[0].buffer);
        inputs[0] = result;
        earlier[call] = croft_buffer_data(result.buffer);
        assert_true(call < 2 || earlier[call] == earlier[call - 2]);
    }
    CroftModel *foreign = open_model(device_name, "add", 0);
    ASSERT_FAILS(croft_model_call(foreign, inputs, 2, &(CroftTensor){0}, 1, &error), CROFT_INVALID,
                 "another device");
    croft_model_close(foreign);
    croft_model_close(models[0]);
    croft_device_close(device);
    croft_model_close(models[1]);
    ASSERT_OK(croft_buffer_read(inputs[0].buffer, x, COUNT * sizeof *x, &error));
    croft_buffer_release(inputs[0].buffer);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(x[i], CALLS * i);
    }
    free(x);
}

TEST(a_wrong_call_is_refused_by_name_and_harms_nothing) {
    CroftModel *model = open_model(device_name, NULL, 0);
    float x[8] = {1, 2, 3, 4};
    const CroftTensor input = vector(CROFT_F32, 4, x);
    const CroftTensor result = vector(CROFT_F32, 4, x + 4);
    const struct {
        CroftTensor input, result;
        const char *words;
    } CASES[] = {
        {vector(CROFT_I32, 4, x), result, "input 0 (x) must be 4xf32, but is 4xi32"},
        {vector(CROFT_F32, 3, x), result, "but is 3xf32"},
        {{CROFT_F32, 17}, result, "invalid element type or rank"},
        {{CROFT_F32, 1, {4}, x, 15}, result, "needs 16 bytes, but has only 15"},
        {vector(CROFT_F32, 4, NULL), result, "but has only 0"},
        {vector(CROFT_F32, 4, (char *)x + 1), {0}, "input 0 is not aligned"},
        {input, vector(CROFT_F32, 4, x + 3), "result 0 overlaps input 0"},
        {result, vector(CROFT_F32, 4, x + 1), "result 0 overlaps input 0"},
    };
    CroftError error;
    CroftTensor got = result;
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        got = CASES[i].result;
        ASSERT_FAILS(croft_model_call(model, &CASES[i].input, 1, &got, 1, &error), CROFT_INVALID,
                     CASES[i].words);
    }
    ASSERT_FAILS(croft_model_call(model, &input, 1, NULL, 0, &error), CROFT_INVALID, "1 result");
    assert_int_equal(croft_model_call(NULL, &input, 1, &got, 1, NULL), CROFT_INVALID);
    got = result;
    ASSERT_OK(croft_model_call(model, &input, 1, &got, 1, &error));
    assert_memory_equal(x, ((float[]){1, 2, 3, 4, 2, 4, 6, 8}), sizeof x);
    croft_model_close(model);
}

TEST(what_cannot_be_opened_says_why) {
    CroftDevice *device = NULL;
    CroftModel *model = NULL;
    CroftError error;
    ASSERT_FAILS(croft_device_open(&(CroftOptions){"tpu"}, &device, &error), CROFT_INVALID, "tpu");
    assert_null(device);
    device = open_device(device_name, 0);
    ASSERT_FAILS(croft_model_open(device, "other", NULL, &model, &error), CROFT_NOT_FOUND,
                 "croft pull other");
    ASSERT_FAILS(croft_model_open(device, "model", "sub", &model, &error), CROFT_INVALID, "top");
    ASSERT_FAILS(croft_model_open(device, "a.mlir", NULL, &model, &error), CROFT_INVALID, "submit");
    ASSERT_FAILS(croft_model_open(device, "a.zip", NULL, &model, &error), CROFT_NOT_FOUND, "a.zip");
    assert_null(model);
    croft_device_close(device);
}

typedef struct {
    CroftDevice *device;
    CroftModel *shared;
    int32_t number;
    int wrong;
} Caller;

// Each has sizes of its own, and opens and closes models while the others call.
static void *call_often(void *argument) {
    enum { MOST = 1500, CALLS = 60 };
    Caller *caller = argument;
    int32_t x[MOST];
    for (int32_t call = 0; call < CALLS; call++) {
        int64_t count = 1 + (((call * 37) + (caller->number * 211)) % MOST);
        for (int i = 0; i < count; i++) {
            x[i] = i + caller->number;
        }
        CroftModel *own = NULL;
        caller->wrong += call % 30 == caller->number &&
                         croft_model_open(caller->device, "model", "add", &own, NULL) != CROFT_OK;
        CroftTensor inputs[] = {vector(CROFT_I32, count, x), vector(CROFT_I32, count, x)};
        CroftTensor result = {0};
        caller->wrong +=
            croft_model_call(own ? own : caller->shared, inputs, 2, &result, 1, NULL) ||
            croft_buffer_read(result.buffer, x, (size_t)count * 4, NULL);
        for (int i = 0; i < count; i++) {
            caller->wrong += x[i] != 2 * (i + caller->number);
        }
        croft_buffer_release(result.buffer);
        croft_model_close(own);
    }
    return NULL;
}

TEST(many_threads_call_one_model) {
    enum { CALLERS = 6 };
    for (int threads = 0; threads <= 1; threads++) {
        CroftDevice *device = open_device(device_name, threads);
        CroftModel *model = open_on(device, "add");
        Caller callers[CALLERS];
        pthread_t started[CALLERS];
        for (int i = 0; i < CALLERS; i++) {
            callers[i] = (Caller){device, model, i};
            assert_int_equal(pthread_create(&started[i], NULL, call_often, &callers[i]), 0);
        }
        for (int i = 0; i < CALLERS; i++) {
            pthread_join(started[i], NULL);
            assert_int_equal(callers[i].wrong, 0);
        }
        croft_model_close(model);
        croft_device_close(device);
    }
}

int main(int count, char **words) {
    char *device = count > 1 ? words[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_signature_names_the_build_and_its_ports, device),
        cmocka_unit_test_prestate(results_land_in_the_callers_memory_and_nowhere_near_it, device),
        cmocka_unit_test_prestate(a_loop_carries_its_state_through_either_kind_of_result, device),
        cmocka_unit_test_prestate(a_profile_counts_the_calls_from_its_start_to_its_stop, device),
        cmocka_unit_test_prestate(a_result_of_unknown_size_says_what_it_needs, device),
        cmocka_unit_test_prestate(a_tensor_stays_on_the_device_between_calls_and_models, device),
        cmocka_unit_test_prestate(a_wrong_call_is_refused_by_name_and_harms_nothing, device),
        cmocka_unit_test_prestate(what_cannot_be_opened_says_why, device),
        cmocka_unit_test_prestate(many_threads_call_one_model, device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
