// Donated state, through libcroft's header alone. CROFT_HOME has pulled tests/library/state.mlir as
// "state", for the device that the first argument names.
#include <croft.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define TEST(name) static void name(void **device_name)

// The cache of "append" is 2 x length x 3.
enum { ROWS = 2, WIDTH = 3, TOKEN_BYTES = ROWS * WIDTH * sizeof(int32_t) };

typedef struct {
    CroftDevice *device;
    CroftModel *model;
    CroftTensor cache;
    CroftError error;
} Decoder;

// The cache is `length` ones.
static Decoder open_decoder(const char *device_name, int64_t length) {
    Decoder decoder = {.cache = {CROFT_I32, 3, {ROWS, length, WIDTH}}};
    int32_t *ones = malloc(((size_t)length * TOKEN_BYTES) + 1);
    assert_non_null(ones);
    for (int64_t i = 0; i < ROWS * length * WIDTH; i++) {
        ones[i] = 1;
    }
    CroftError *error = &decoder.error;
    if (croft_device_open(&(CroftOptions){device_name, 1}, &decoder.device, error) ||
        croft_model_open(decoder.device, "state", "append", &decoder.model, error) ||
        croft_buffer_create(decoder.device, ones, (size_t)length * TOKEN_BYTES,
                            &decoder.cache.buffer, error)) {
        fail_msg("%s", error->message);
    }
    free(ones);
    return decoder;
}

static void close_decoder(const Decoder *decoder) {
    croft_buffer_release(decoder->cache.buffer);
    croft_model_close(decoder->model);
    croft_device_close(decoder->device);
}

// Appends a token whose elements are `value`. Only a success changes decoder->cache, and the caller
// then releases the buffer that it had.
static CroftStatus append(Decoder *decoder, int32_t value, CroftTensor sum) {
    int32_t token[] = {value, value, value, value, value, value};
    CroftTensor inputs[] = {decoder->cache, {CROFT_I32, 3, {ROWS, 1, WIDTH}, token, TOKEN_BYTES}};
    CroftTensor results[] = {{0}, sum};
    CroftStatus status = croft_model_call_donating(decoder->model, inputs, (bool[]){true, false}, 2,
                                                   results, 2, &decoder->error);
    decoder->cache = status == CROFT_OK ? results[0] : decoder->cache;
    return status;
}

static int32_t append_and_sum(Decoder *decoder, int32_t value) {
    int32_t sum = 0;
    CroftBuffer *old = decoder->cache.buffer;
    assert_int_equal(append(decoder, value, (CroftTensor){.data = &sum, .bytes = 4}), CROFT_OK);
    croft_buffer_release(old);
    return sum;
}

TEST(a_cache_with_spare_room_reads_as_a_dense_one) {
    Decoder decoder = open_decoder(*device_name, 2);
    assert_int_equal(croft_model_state_result(decoder.model, 0), 0);
    assert_int_equal(croft_model_state_result(decoder.model, 1), -1);
    assert_int_equal(croft_model_state_result(decoder.model, 2), -1);
    assert_int_equal(append_and_sum(&decoder, 5), 42);
    assert_int_equal(append_and_sum(&decoder, 7), 84);
    assert_int_equal(croft_model_copied_bytes(decoder.model), 2 * TOKEN_BYTES);
    assert_int_equal(croft_buffer_bytes(decoder.cache.buffer), 4 * TOKEN_BYTES);
    assert_null(croft_buffer_data(decoder.cache.buffer));
    const int32_t wanted[] = {1, 1, 1, 1, 1, 1, 5, 5, 5, 7, 7, 7, 1, 1, 1, 1, 1, 1, 5, 0};
    int32_t got[20] = {0};
    assert_int_equal(croft_buffer_read(decoder.cache.buffer, got, 19 * sizeof *got, NULL),
                     CROFT_OK);
    assert_memory_equal(got, wanted, sizeof wanted);
    close_decoder(&decoder);
}

// Whole pages of each row's earlier tokens.
static void protect_tokens(const void *memory, int64_t length, int64_t room, int protection) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (int row = 0; row < ROWS; row++) {
        char *start = (char *)memory + (row * room * TOKEN_BYTES / ROWS);
        size_t skipped = (page - ((uintptr_t)start % page)) % page;
        size_t bytes = (((size_t)length * TOKEN_BYTES / ROWS) - skipped) / page * page;
        assert_int_equal(mprotect(start + skipped, bytes, protection), 0);
    }
}

// The counter is the library's own word. A page that cannot be written does not take it on trust.
TEST(appending_writes_no_earlier_token_and_keeps_the_memory) {
    enum { LENGTH = 20000, ROOM = LENGTH + 3 };
    if (strcmp(*device_name, "cpu") != 0) {
        skip();
    }
    Decoder decoder = open_decoder(*device_name, ROOM);
    const void *memory = croft_buffer_data(decoder.cache.buffer);
    assert_int_equal(croft_tensor_truncate(&decoder.cache, 1, LENGTH, NULL), CROFT_OK);
    protect_tokens(memory, LENGTH, ROOM, PROT_READ);
    for (int token = 1; token <= ROOM - LENGTH; token++) {
        assert_int_equal(append_and_sum(&decoder, 10), ROWS * WIDTH * (LENGTH + (10 * token)));
    }
    protect_tokens(memory, LENGTH, ROOM, PROT_READ | PROT_WRITE);
    assert_ptr_equal(croft_buffer_data(decoder.cache.buffer), memory);
    close_decoder(&decoder);
}

TEST(a_buffer_is_the_callers_after_a_failure_and_empty_after_a_success) {
    Decoder decoder = open_decoder(*device_name, 4);
    assert_int_equal(croft_tensor_truncate(&decoder.cache, 1, 5, NULL), CROFT_INVALID);
    assert_int_equal(croft_tensor_truncate(&decoder.cache, 1, 3, NULL), CROFT_OK);
    CroftTensor donated = decoder.cache;
    int32_t sum = 0;
    assert_int_equal(append(&decoder, 100, (CroftTensor){.data = &sum}), CROFT_TOO_SMALL);
    assert_int_equal(append(&decoder, 2, (CroftTensor){.data = &sum, .bytes = 4}), CROFT_OK);
    assert_int_equal(sum, 30);

    assert_int_equal(croft_buffer_bytes(donated.buffer), 0);
    assert_null(croft_buffer_data(donated.buffer));
    Decoder stale = decoder;
    stale.cache = donated;
    assert_int_equal(append(&stale, 2, (CroftTensor){.data = &sum, .bytes = 4}), CROFT_INVALID);
    assert_non_null(strstr(stale.error.message, "input 0: the buffer was donated"));
    croft_buffer_release(donated.buffer);
    close_decoder(&decoder);
}

typedef struct {
    Decoder decoder;
    int32_t sum;
    CroftStatus status;
} Rival;

static void *donate(void *context) {
    Rival *rival = context;
    rival->status = append(&rival->decoder, 2, (CroftTensor){.data = &rival->sum, .bytes = 4});
    return NULL;
}

TEST(of_threads_that_donate_one_buffer_one_succeeds) {
    enum { RIVALS = 4, LENGTH = 50000 };
    Decoder decoder = open_decoder(*device_name, LENGTH);
    Rival rivals[RIVALS];
    pthread_t threads[RIVALS];
    for (int i = 0; i < RIVALS; i++) {
        rivals[i] = (Rival){decoder};
        assert_int_equal(pthread_create(&threads[i], NULL, donate, &rivals[i]), 0);
    }
    int successes = 0;
    for (int i = 0; i < RIVALS; i++) {
        pthread_join(threads[i], NULL);
        if (rivals[i].status == CROFT_OK) {
            successes++;
            assert_int_equal(rivals[i].sum, ROWS * WIDTH * (LENGTH + 2));
            croft_buffer_release(rivals[i].decoder.cache.buffer);
        } else {
            assert_int_equal(rivals[i].status, CROFT_INVALID);
        }
    }
    assert_int_equal(successes, 1);
    close_decoder(&decoder);
}

int main(int count, char **words) {
    char *device = count > 1 ? words[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_cache_with_spare_room_reads_as_a_dense_one, device),
        cmocka_unit_test_prestate(appending_writes_no_earlier_token_and_keeps_the_memory, device),
        cmocka_unit_test_prestate(a_buffer_is_the_callers_after_a_failure_and_empty_after_a_success,
                                  device),
        cmocka_unit_test_prestate(of_threads_that_donate_one_buffer_one_succeeds, device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
