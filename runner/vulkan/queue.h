// The work that waits for the device. It goes there as one command buffer, which is submitted again
// when the same work is queued later.
#pragma once

#include "runner/vulkan/memory.h"
#include "runner/vulkan/recording.h"

enum { KEPT_RECORDINGS = 16 };

// Start it with the driver alone.
typedef struct {
    const Driver *driver;
    VkCommandPool pool;
    VkFence fence;
    Buffer run;
    Recording recordings[KEPT_RECORDINGS]; // the last one used comes first
    MemoryBlock staging;
    int64_t staged_bytes;
    Buffer downloads; // what to copy out of `staging` when the run is done
} CommandQueue;

Status commands_open(CommandQueue *queue, Error *error);
void commands_close(CommandQueue *queue);

// Each may first finish what is queued, when there is much of it.
Status commands_add(CommandQueue *queue, Command command, const Range *ranges,
                    const int32_t *push_constants, Error *error);
// The contents are copied at once.
Status commands_upload(CommandQueue *queue, Range range, const uint8_t *contents, Error *error);
// The contents are there after commands_finish.
Status commands_download(CommandQueue *queue, Range range, uint8_t *contents, Error *error);

// Nothing is queued afterwards, even if it fails.
Status commands_finish(CommandQueue *queue, Error *error);
// Drops the recordings, since something that they may use is about to go.
void commands_forget(CommandQueue *queue);
