// A run of commands as one command buffer, with barriers only where one depends on another.
#pragma once

#include "runner/vulkan/pipeline.h"

// Commands are compared as bytes, so these two have no padding.
typedef struct {
    VkBuffer buffer;
    int64_t offset;
    int64_t length;
    int64_t written; // 0 or 1
} Range;

// In a run, it is followed by its ranges, and then by its push constants, padded to 8 bytes.
typedef struct {
    Pipeline *pipeline; // NULL for a copy from its first range to its second
    double *seconds;    // unless it is NULL, the time taken is added to it
    uint32_t range_count;
    uint32_t push_count; // the first is the number of tiles
    // The tiles lie in rows of `width`, and this dispatch runs some or all of the rows.
    uint32_t width;
    uint16_t first_row, rows;
} Command;

// Start it as {0}.
typedef struct {
    Buffer run; // what it was made from
    VkCommandBuffer commands;
    VkDescriptorPool descriptors;
    VkQueryPool timestamps;
    uint32_t timestamp_count;
} Recording;

void run_append(Buffer *run, Command command, const Range *ranges, const int32_t *push_constants);

// Destroy it even after a failure.
Status recording_create(const Driver *driver, VkCommandPool pool, Bytes run, Recording *recording,
                        Error *error);
// Once it has been executed, adds to the `seconds` of its commands.
Status recording_add_times(const Driver *driver, const Recording *recording, Error *error);
void recording_destroy(const Driver *driver, VkCommandPool pool, Recording *recording);
