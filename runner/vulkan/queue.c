#include "runner/vulkan/queue.h"

#include <math.h>
#include <string.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"
#include "base/no_memory.h"
#include "base/stopwatch.h"

enum {
    STAGING_BYTES = 64 << 20,
    LONGEST_COPY_BYTES = 256 << 20,
    LONGEST_RUN_BYTES = 1 << 20, // several thousand commands
    GRID_SIDE = 65535,           // the least maxComputeWorkGroupCount that Vulkan allows
};

typedef struct {
    uint8_t *contents;
    int64_t offset;
    int64_t length;
} Download;

Status commands_open(CommandQueue *queue, Error *error) {
    const Driver *driver = queue->driver;
    queue->copies = cost_of_copies();
    queue->pace = pace_of(driver_is_integrated(driver));
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = driver->queue_family};
    TRY(driver_check(driver->CreateCommandPool(driver->device, &pool, NULL, &queue->pool),
                     "opening the device", error));
    queue->ring = (Ring){driver, queue->pool};
    VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    return driver_check(driver->CreateFence(driver->device, &fence, NULL, &queue->fence),
                        "opening the device", error);
}

void commands_forget(CommandQueue *queue) {
    for (int i = 0; i < KEPT_RECORDINGS; i++) {
        if (queue->recordings[i].run.data) {
            recording_destroy(queue->driver, queue->pool, &queue->recordings[i]);
        }
    }
}

void commands_trim(CommandQueue *queue) {
    commands_forget(queue);
    block_destroy(queue->driver, &queue->staging);
    if (queue->ring.driver) {
        ring_trim(&queue->ring);
    }
}

void commands_close(CommandQueue *queue) {
    const Driver *driver = queue->driver;
    commands_trim(queue);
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
        TRY(recording_create(queue->driver, queue->pool, buffer_bytes(&queue->run), found, error));
    }
    Recording front = *found;
    memmove(&recordings[1], &recordings[0], (size_t)place * sizeof *recordings);
    recordings[0] = front;
    return STATUS_OK;
}

static Status execute(void *context, Error *error) {
    CommandQueue *queue = context;
    const Driver *driver = queue->driver;
    TRY(buffer_status(&queue->run, error));
    TRY(buffer_status(&queue->downloads, error));
    if (queue->run.size == 0) {
        return ring_finish(&queue->ring, error);
    }
    TRY(find_recording(queue, error));
    VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                               .pCommandBuffers = &queue->recordings[0].commands};
    const char *action = "running kernels";
    double start = stopwatch_seconds();
    TRY(driver_check(driver->QueueSubmit(driver->queue, 1, &submission, queue->fence), action,
                     error));
    TRY(driver_wait(driver, queue->fence, action, error));
    estimate_update(&queue->estimate, stopwatch_seconds() - start);
    TRY(ring_finish(&queue->ring, error));
    const Download *downloads = (const Download *)queue->downloads.data;
    for (size_t i = 0; i < queue->downloads.size / sizeof *downloads; i++) {
        ring_copy(&queue->ring, downloads[i].contents, queue->staging.mapped + downloads[i].offset,
                  downloads[i].length);
    }
    return recording_add_times(driver, &queue->recordings[0], error);
}

Status commands_finish(CommandQueue *queue, Error *error) {
    if (!queue->device->lost) {
        queue->device->lost = no_memory_catch(execute, queue, &queue->failure) != STATUS_OK;
    }
    estimate_update(&queue->estimate, 0);
    buffer_clear(&queue->run);
    buffer_clear(&queue->downloads);
    queue->staged_bytes = 0;
    if (!queue->device->lost) {
        return STATUS_OK;
    }
    *error = queue->failure;
    return error->status;
}

// Finishes what is queued if it would become too long with this work.
static Status make_time(CommandQueue *queue, const Cost *cost, double work, Error *error) {
    bool fits =
        queue->estimate.seconds + (work * cost->seconds_per_work) <= queue->pace.submission_seconds;
    return fits && queue->run.size <= LONGEST_RUN_BYTES ? STATUS_OK : commands_finish(queue, error);
}

// Each slice is as many rows as fit a submission, by what the slices before it have shown.
static Status dispatch_in_slices(CommandQueue *queue, Command command, const Range *ranges,
                                 const int32_t *push_constants, double tile_work, Error *error) {
    Cost *cost = &command.pipeline->cost;
    command.width =
        (uint32_t)larger(ceil_divide(push_constants[0], GRID_SIDE), queue->pace.least_tiles);
    double row_work = command.width * tile_work;
    for (int64_t left = ceil_divide(push_constants[0], command.width); left; left -= command.rows) {
        TRY(commands_finish(queue, error));
        double fitting = queue->pace.submission_seconds / (row_work * cost->seconds_per_work);
        command.first_row += command.rows;
        command.rows = (uint16_t)fmax(fmin(fitting, (double)left), 1);
        run_append(&queue->run, command, ranges, push_constants);
        estimate_add(&queue->estimate, cost, command.rows * row_work);
    }
    return STATUS_OK;
}

Status commands_dispatch(CommandQueue *queue, Command command, const Range *ranges,
                         const int32_t *push_constants, int64_t trips, Error *error) {
    Cost *cost = &command.pipeline->cost;
    int64_t tiles = push_constants[0];
    double tile_work = (double)trips + 1;
    double work = (double)tiles * tile_work;
    TRY(make_time(queue, cost, work, error));
    if (work * cost->seconds_per_work > queue->pace.submission_seconds &&
        tiles > queue->pace.least_tiles) {
        return dispatch_in_slices(queue, command, ranges, push_constants, tile_work, error);
    }
    command.rows = (uint16_t)ceil_divide(tiles, GRID_SIDE);
    command.width = (uint32_t)ceil_divide(tiles, command.rows);
    run_append(&queue->run, command, ranges, push_constants);
    estimate_add(&queue->estimate, cost, work);
    return STATUS_OK;
}

static void add_copy(CommandQueue *queue, const Range ranges[2]) {
    run_append(&queue->run, (Command){.range_count = 2}, ranges, NULL);
    estimate_add(&queue->estimate, &queue->copies, (double)ranges[0].length);
}

Status commands_copy(CommandQueue *queue, const Range ranges[2], Error *error) {
    for (int64_t done = 0; done < ranges[0].length; done += LONGEST_COPY_BYTES) {
        Range slice[] = {ranges[0], ranges[1]};
        slice[0].offset += done;
        slice[1].offset += done;
        slice[0].length = slice[1].length = smaller(ranges[0].length - done, LONGEST_COPY_BYTES);
        TRY(make_time(queue, &queue->copies, (double)slice[0].length, error));
        add_copy(queue, slice);
    }
    return STATUS_OK;
}

// Takes staging memory for the start of `rest`, which then moves past it.
static Status stage(CommandQueue *queue, Range *rest, Range *staged, Range *part, Error *error) {
    if (!queue->staging.mapped) {
        block_destroy(queue->driver, &queue->staging);
        TRY(block_create_staging(queue->driver, STAGING_BYTES, &queue->staging, error));
    }
    TRY(make_time(queue, &queue->copies, (double)smaller(rest->length, STAGING_BYTES), error));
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

typedef struct {
    Ring *ring;
    Range range; // is written by an upload
    uint8_t *contents;
} Transfer;

static Status run_transfer(void *context, Error *error) {
    const Transfer *transfer = context;
    return transfer->range.written
               ? ring_upload(transfer->ring, transfer->range, transfer->contents, error)
               : ring_download(transfer->ring, transfer->range, transfer->contents, error);
}

// One that fails leaves a buffer half written, so the device is lost.
static Status ring_transfer(CommandQueue *queue, Transfer transfer, Error *error) {
    if (queue->run.size > 0 || queue->device->lost) {
        TRY(commands_finish(queue, error));
    }
    TRY(ring_open(&queue->ring, error));
    queue->device->lost = no_memory_catch(run_transfer, &transfer, &queue->failure) != STATUS_OK;
    return queue->device->lost ? commands_finish(queue, error) : STATUS_OK;
}

Status commands_upload(CommandQueue *queue, Range range, const uint8_t *contents, Error *error) {
    range.written = true;
    if (range.length > RING_CHUNK_BYTES) {
        return ring_transfer(queue, (Transfer){&queue->ring, range, (uint8_t *)contents}, error);
    }
    while (range.length > 0) {
        Range copy[2];
        TRY(stage(queue, &range, &copy[0], &copy[1], error));
        ring_copy(&queue->ring, queue->staging.mapped + copy[0].offset, contents, copy[0].length);
        contents += copy[0].length;
        add_copy(queue, copy);
    }
    return STATUS_OK;
}

Status commands_download(CommandQueue *queue, Range range, uint8_t *contents, Error *error) {
    range.written = false;
    if (range.length > RING_CHUNK_BYTES) {
        return ring_transfer(queue, (Transfer){&queue->ring, range, contents}, error);
    }
    while (range.length > 0) {
        Range copy[2];
        TRY(stage(queue, &range, &copy[1], &copy[0], error));
        Download download = {contents, copy[1].offset, copy[1].length};
        buffer_append(&queue->downloads, &download, sizeof download);
        contents += download.length;
        add_copy(queue, copy);
    }
    return STATUS_OK;
}
