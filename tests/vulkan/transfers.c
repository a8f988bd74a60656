// The device's memory, and the staging that a GPU with memory of its own goes through.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "artifacts/kernel_abi.h"
#include "base/arena.h"
#include "runner/vulkan/copier.h"
#include "runner/vulkan/queue.h"

typedef struct {
    Driver driver;
    Device device;
    DeviceHeap heap;
    CommandQueue queue;
    Error error;
} Fixture;

static VulkanBuffer *allocate(Fixture *fixture, int64_t bytes) {
    VulkanBuffer *buffer = NULL;
    assert_int_equal(device_heap_allocate(&fixture->heap, bytes, &buffer, &fixture->error),
                     STATUS_OK);
    return buffer;
}

static Range whole(const VulkanBuffer *buffer, bool written) {
    return (Range){buffer->block->buffer, buffer->offset, buffer->base.bytes, written};
}

// Sends a pattern up, across to a second buffer and down again.
static void round_trip(Fixture *fixture, VulkanBuffer *const buffers[2], int seed) {
    SCOPED(Arena) arena = {0};
    size_t bytes = (size_t)buffers[0]->base.bytes;
    uint8_t *sent = NEW_ARRAY(&arena, uint8_t, bytes);
    uint8_t *received = NEW_ARRAY(&arena, uint8_t, bytes);
    for (size_t i = 0; i < bytes; i++) {
        sent[i] = (uint8_t)((i % 251) + (size_t)seed);
    }
    CommandQueue *queue = &fixture->queue;
    Error *error = &fixture->error;
    Range copy[] = {whole(buffers[0], false), whole(buffers[1], true)};
    assert_int_equal(commands_upload(queue, copy[0], sent, error), STATUS_OK);
    assert_int_equal(commands_copy(queue, copy, error), STATUS_OK);
    assert_int_equal(commands_download(queue, copy[1], received, error), STATUS_OK);
    assert_int_equal(commands_finish(queue, error), STATUS_OK);
    assert_true(memcmp(sent, received, bytes) == 0);
}

static void release_both(Fixture *fixture, VulkanBuffer *const buffers[2]) {
    commands_forget(&fixture->queue);
    device_heap_release(&fixture->heap, buffers[0]);
    device_heap_release(&fixture->heap, buffers[1]);
    assert_null(fixture->heap.blocks);
}

static void a_transfer_larger_than_the_staging_memory_arrives_whole(void **state) {
    int64_t bytes = (70 << 20) + 3;
    VulkanBuffer *buffers[] = {allocate(*state, bytes), allocate(*state, bytes)};
    round_trip(*state, buffers, 1);
    release_both(*state, buffers);
}

static void the_same_work_reuses_its_command_buffer_with_new_contents(void **state) {
    Fixture *fixture = *state;
    VulkanBuffer *buffers[] = {allocate(fixture, 1001), allocate(fixture, 1001)};
    round_trip(fixture, buffers, 1);
    round_trip(fixture, buffers, 2);
    assert_non_null(fixture->queue.recordings[0].commands);
    assert_null(fixture->queue.recordings[1].commands);
    release_both(fixture, buffers);
}

static void a_copying_kernel_that_is_cut_into_slices_copies_everything(void **state) {
    enum { TILES = 70, WORDS = (TILES * COPIER_TILE_WORDS) - 5 };
    Fixture *fixture = *state;
    CommandQueue *queue = &fixture->queue;
    Error *error = &fixture->error;
    VulkanBuffer *buffers[] = {allocate(fixture, 4L * WORDS), allocate(fixture, 4L * WORDS)};
    uint32_t sent[WORDS];
    uint32_t received[WORDS];
    for (uint32_t i = 0; i < WORDS; i++) {
        sent[i] = ~i;
    }
    Pipeline copier = {0};
    assert_int_equal(
        pipeline_create(&fixture->driver, &(PipelineCache){0}, copier_module(), &copier, error),
        STATUS_OK);
    copier.cost.seconds_per_work = 1;
    Range ranges[] = {whole(buffers[0], false), whole(buffers[1], true)};
    Command command = {&copier, .range_count = 2, .push_count = 2};
    assert_int_equal(commands_upload(queue, ranges[0], (uint8_t *)sent, error), STATUS_OK);
    assert_int_equal(commands_dispatch(queue, command, ranges, (int32_t[]){TILES, WORDS}, 0, error),
                     STATUS_OK);
    assert_int_equal(commands_download(queue, ranges[1], (uint8_t *)received, error), STATUS_OK);
    assert_int_equal(commands_finish(queue, error), STATUS_OK);
    assert_true(memcmp(sent, received, sizeof sent) == 0);
    release_both(fixture, buffers);
    pipeline_destroy(&fixture->driver, &copier);
}

static void buffers_share_a_block_and_refill_its_gaps(void **state) {
    Fixture *fixture = *state;
    VulkanBuffer *first = allocate(fixture, 1000);
    VulkanBuffer *buffers[] = {allocate(fixture, 0), NULL};
    assert_ptr_equal(first->block, buffers[0]->block);
    assert_int_equal(buffers[0]->offset, 4 * KERNEL_ALIGNMENT);
    device_heap_release(&fixture->heap, first);
    buffers[1] = allocate(fixture, 1024);
    assert_int_equal(buffers[1]->offset, 0);
    release_both(fixture, buffers);
}

static void running_out_of_memory_names_the_size(void **state) {
    Fixture *fixture = *state;
    VulkanBuffer *buffer = NULL;
    assert_int_equal(
        device_heap_allocate(&fixture->heap, INT64_C(1) << 50, &buffer, &fixture->error),
        STATUS_EXHAUSTED);
    assert_non_null(strstr(fixture->error.message, "memory while allocating 1125899906842624"));
    assert_null(fixture->heap.blocks);
}

int main(void) {
    Fixture fixture = {.heap = {&fixture.driver}, .queue = {&fixture.driver, &fixture.device}};
    if (driver_open(&fixture.driver, 0, &fixture.error) != STATUS_OK ||
        commands_open(&fixture.queue, &fixture.error) != STATUS_OK) {
        print_error("%s\n", fixture.error.message);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_transfer_larger_than_the_staging_memory_arrives_whole,
                                  &fixture),
        cmocka_unit_test_prestate(the_same_work_reuses_its_command_buffer_with_new_contents,
                                  &fixture),
        cmocka_unit_test_prestate(a_copying_kernel_that_is_cut_into_slices_copies_everything,
                                  &fixture),
        cmocka_unit_test_prestate(buffers_share_a_block_and_refill_its_gaps, &fixture),
        cmocka_unit_test_prestate(running_out_of_memory_names_the_size, &fixture),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    commands_close(&fixture.queue);
    Driver_release(&fixture.driver);
    return failures;
}
