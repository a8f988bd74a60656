#include "runner/vulkan/queue.h"

#include <string.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"
#include "base/stopwatch.h"

enum {
    STAGING_BYTES = 64 << 20,
    LONGEST_RUN_BYTES = 1 << 20, // several thousand commands
};

// Waking a thread can take a tenth of a millisecond, so a GPU is first polled for this long.
static const double POLL_SECONDS = 0.005;

typedef struct {
    uint8_t *contents;
    int64_t offset;
    int64_t length;
} Download;

Status commands_open(CommandQueue *queue, Error *error) {
    const Driver *driver = queue->driver;
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = driver->queue_family};
    TRY(driver_check(driver->CreateCommandPool(driver->device, &pool, NULL, &queue->pool),
                     "opening the device", error));
    VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    return driver_check(driver->CreateFence(driver->device, &fence, NULL, &queue->fence),
                        "opening the device", error);
}

void commands_forget(CommandQueue *queue) {
    for (int i = 0; i < KEPT_RECORDINGS && queue->recordings[i].commands; i++) {
        recording_destroy(queue->driver, queue->pool, &queue->recordings[i]);
    }
}

void commands_close(CommandQueue *queue) {
    const Driver *driver = queue->driver;
    commands_forget(queue);
    block_destroy(driver, &queue->staging);
    driver->DestroyFence(driver->device, queue->fence, NULL);
    driver->DestroyCommandPool(driver->device, queue->pool, NULL);
    Buffer_release(&queue->run);
    Buffer_release(&queue->downloads);
}

static bool is_recording_of(const Recording *recording, const Buffer *run) {
    return recording->run.size == run->size &&
           memcmp(recording->run.data, run->data, run->size) == 0;
}

// Brings the recording of what is queued to the front. A new one replaces the last.
static Status find_recording(CommandQueue *queue, Error *error) {
    Recording *recordings = queue->recordings;
    int place = 0;
    while (place < KEPT_RECORDINGS - 1 && !is_recording_of(&recordings[place], &queue->run)) {
        place++;
    }
    Recording *found = &recordings[place];
    if (!is_recording_of(found, &queue->run)) {
        recording_destroy(queue->driver, queue->pool, found);
        Status status =
            recording_create(queue->driver, queue->pool, buffer_bytes(&queue->run), found, error);
        if (status != STATUS_OK) {
            recording_destroy(queue->driver, queue->pool, found);
            return status;
        }
    }
    Recording front = *found;
    memmove(&recordings[1], &recordings[0], (size_t)place * sizeof *recordings);
    recordings[0] = front;
    return STATUS_OK;
}

// A device that runs on the CPU needs the core.
static VkResult wait_for_fence(const CommandQueue *queue) {
    const Driver *driver = queue->driver;
    double end =
        stopwatch_seconds() + (target_has(&driver->target, FEATURE_SOFTWARE) ? 0 : POLL_SECONDS);
    VkResult result = VK_TIMEOUT;
    while (result == VK_TIMEOUT) {
        uint64_t nanoseconds = stopwatch_seconds() < end ? 0 : UINT64_MAX;
        result = driver->WaitForFences(driver->device, 1, &queue->fence, VK_TRUE, nanoseconds);
    }
    return result;
}

static Status execute(CommandQueue *queue, Error *error) {
    const Driver *driver = queue->driver;
    TRY(buffer_status(&queue->run, error));
    TRY(buffer_status(&queue->downloads, error));
    if (queue->run.size == 0) {
        return STATUS_OK;
    }
    TRY(find_recording(queue, error));
    VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                               .pCommandBuffers = &queue->recordings[0].commands};
    const char *action = "running kernels";
    TRY(driver_check(driver->QueueSubmit(driver->queue, 1, &submission, queue->fence), action,
                     error));
    TRY(driver_check(wait_for_fence(queue), action, error));
    TRY(driver_check(driver->ResetFences(driver->device, 1, &queue->fence), action, error));
    const Download *downloads = (const Download *)queue->downloads.data;
    for (size_t i = 0; i < queue->downloads.size / sizeof *downloads; i++) {
        memcpy(downloads[i].contents, queue->staging.mapped + downloads[i].offset,
               (size_t)downloads[i].length);
    }
    return recording_add_times(driver, &queue->recordings[0], error);
}

Status commands_finish(CommandQueue *queue, Error *error) {
    Status status = execute(queue, error);
    buffer_clear(&queue->run);
    buffer_clear(&queue->downloads);
    queue->staged_bytes = 0;
    return status;
}

Status commands_add(CommandQueue *queue, Command command, const Range *ranges,
                    const int32_t *push_constants, Error *error) {
    run_append(&queue->run, command, ranges, push_constants);
    return queue->run.size > LONGEST_RUN_BYTES ? commands_finish(queue, error) : STATUS_OK;
}

// Takes staging memory for the start of `rest`, which then moves past it.
static Status stage(CommandQueue *queue, Range *rest, Range *staged, Range *part, Error *error) {
    if (!queue->staging.mapped) {
        block_destroy(queue->driver, &queue->staging);
        TRY(block_create_staging(queue->driver, STAGING_BYTES, &queue->staging, error));
    }
    if (queue->staged_bytes == STAGING_BYTES) {
        TRY(commands_finish(queue, error));
    }
    *part = *rest;
    part->length = smaller(rest->length, STAGING_BYTES - queue->staged_bytes);
    *staged = (Range){queue->staging.buffer, queue->staged_bytes, part->length, !part->written};
    queue->staged_bytes += round_up(part->length, KERNEL_ALIGNMENT);
    rest->offset += part->length;
    rest->length -= part->length;
    return STATUS_OK;
}

Status commands_upload(CommandQueue *queue, Range range, const uint8_t *contents, Error *error) {
    range.written = true;
    while (range.length > 0) {
        Range copy[2];
        TRY(stage(queue, &range, &copy[0], &copy[1], error));
        memcpy(queue->staging.mapped + copy[0].offset, contents, (size_t)copy[0].length);
        contents += copy[0].length;
        TRY(commands_add(queue, (Command){.range_count = 2}, copy, NULL, error));
    }
    return STATUS_OK;
}

Status commands_download(CommandQueue *queue, Range range, uint8_t *contents, Error *error) {
    range.written = false;
    while (range.length > 0) {
        Range copy[2];
        TRY(stage(queue, &range, &copy[1], &copy[0], error));
        Download download = {contents, copy[1].offset, copy[1].length};
        buffer_append(&queue->downloads, &download, sizeof download);
        contents += download.length;
        TRY(commands_add(queue, (Command){.range_count = 2}, copy, NULL, error));
    }
    return STATUS_OK;
}
