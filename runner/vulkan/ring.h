// Large transfers to and from a GPU with memory of its own. They go in chunks through a ring of
// staging memory, so that the GPU moves one chunk while the host's threads copy the next.
#pragma once

#include "runner/cpu/pool.h"
#include "runner/vulkan/memory.h"
#include "runner/vulkan/recording.h"

enum { RING_CHUNKS = 4, RING_CHUNK_BYTES = 8 << 20 };

typedef struct {
    Recording recording;
    VkFence fence;
    bool in_flight;
} RingChunk;

// Start it with the driver and the command pool alone.
typedef struct {
    const Driver *driver;
    VkCommandPool commands;
    Pool *threads; // NULL until there is much to copy
    MemoryBlock memory;
    RingChunk chunks[RING_CHUNKS];
    int next;
} Ring;

// As memcpy, on several threads if it is long.
void ring_copy(Ring *ring, void *to, const void *from, int64_t bytes);
// Makes sure of the ring, which the next two need.
Status ring_open(Ring *ring, Error *error);
// Both follow what was submitted before. An upload returns once `contents` may go away, and what is
// submitted next follows it. A download returns once `contents` are there.
Status ring_upload(Ring *ring, Range range, const uint8_t *contents, Error *error);
Status ring_download(Ring *ring, Range range, uint8_t *contents, Error *error);
// Waits for the uploads that are under way.
Status ring_finish(Ring *ring, Error *error);
// Frees its memory and ends its threads. It can be used again.
void ring_trim(Ring *ring);
