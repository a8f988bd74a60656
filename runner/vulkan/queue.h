// The work that waits for the device. It goes there as one command buffer, which is submitted again
// when the same work is queued later.
#pragma once

#include "runner/vulkan/ring.h"

enum { KEPT_RECORDINGS = 16 };

// Start it with the driver and the device alone.
typedef struct {
    const Driver *driver;
    Device *device; // is marked as lost when work fails
    VkCommandPool pool;
    VkFence fence;
    Buffer run;
    Recording recordings[KEPT_RECORDINGS]; // the last one used comes first
    MemoryBlock staging;
    int64_t staged_bytes;
    Ring ring;
    Buffer downloads;  // what to copy out of `staging` when the run is done
    Estimate estimate; // of the run
    Cost copies;
    Pace pace;
    Error failure; // that lost the device
} CommandQueue;

Status commands_open(CommandQueue *queue, Error *error);
void commands_close(CommandQueue *queue);

// Each may first finish what is queued, when there is much of it. A dispatch that may take long
// goes in several submissions. The command's rows are filled in.
Status commands_dispatch(CommandQueue *queue, Command command, const Range *ranges,
                         const int32_t *push_constants, int64_t trips, Error *error);
// From the first range to the second.
Status commands_copy(CommandQueue *queue, const Range ranges[2], Error *error);
// The contents are copied at once. Large ones are streamed, after what is queued is finished.
Status commands_upload(CommandQueue *queue, Range range, const uint8_t *contents, Error *error);
// The contents are there after commands_finish.
Status commands_download(CommandQueue *queue, Range range, uint8_t *contents, Error *error);

// Nothing is queued afterwards. If it fails, buffers lack what was to be written to them, so the
// device is lost, and each later call fails in the same way.
Status commands_finish(CommandQueue *queue, Error *error);
// Drops the recordings, since something that they may use is about to go.
void commands_forget(CommandQueue *queue);
// Frees the staging memory too. Nothing is queued.
void commands_trim(CommandQueue *queue);
