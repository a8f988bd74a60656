#include "runner/vulkan/ring.h"

#include <string.h>

#include "base/integer.h"
#include "runner/cpu/probe.h"

enum {
    MOST_THREADS = 8,       // one copies about 6 GB/s, and so many fill a PCIe 5 link
    TILE_BYTES = 128 << 10, // that a thread takes at a time
    LEAST_TILES = 8,        // fewer are copied before another thread would wake
};

static void copy_tiles(void *const *bindings, const int64_t *bytes, int64_t first_tile,
                       int64_t end_tile, void *scratch) {
    (void)scratch;
    int64_t first = first_tile * TILE_BYTES;
    memcpy((uint8_t *)bindings[0] + first, (const uint8_t *)bindings[1] + first,
           (size_t)(smaller(end_tile * TILE_BYTES, *bytes) - first));
}

void ring_copy(Ring *ring, void *to, const void *from, int64_t bytes) {
    void *const no_scratch[MOST_THREADS] = {0};
    PoolJob job = {copy_tiles, (void *const[]){to, (void *)from}, &bytes, no_scratch,
                   ceil_divide(bytes, TILE_BYTES)};
    if (job.tiles >= LEAST_TILES && !ring->threads) {
        ring->threads = pool_create((int)smaller(probe_threads(), MOST_THREADS));
    }
    if (job.tiles >= LEAST_TILES && ring->threads) {
        pool_run(ring->threads, &job);
    } else {
        memcpy(to, from, (size_t)bytes);
    }
}

static Status await(const Ring *ring, RingChunk *chunk, Error *error) {
    if (!chunk->in_flight) {
        return STATUS_OK;
    }
    chunk->in_flight = false;
    TRY(driver_wait(ring->driver, chunk->fence, "moving a tensor", error));
    recording_destroy(ring->driver, ring->commands, &chunk->recording);
    return STATUS_OK;
}

static uint8_t *memory_of(const Ring *ring, int number) {
    return ring->memory.mapped + ((int64_t)number * RING_CHUNK_BYTES);
}

// The part of a range that starts `done` bytes in.
static Range part_of(Range range, int64_t done) {
    range.offset += done;
    range.length = smaller(range.length - done, RING_CHUNK_BYTES);
    return range;
}

// Has the GPU copy between a chunk of the ring, which is free, and `part`.
static Status submit(Ring *ring, int number, Range part, Error *error) {
    const Driver *driver = ring->driver;
    const char *action = "moving a tensor";
    RingChunk *chunk = &ring->chunks[number];
    if (!chunk->fence) {
        VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
        TRY(driver_check(driver->CreateFence(driver->device, &fence, NULL, &chunk->fence), action,
                         error));
    }
    Range ranges[2];
    ranges[part.written] = part;
    ranges[!part.written] = (Range){ring->memory.buffer, (int64_t)number * RING_CHUNK_BYTES,
                                    part.length, !part.written};
    SCOPED(Buffer) run = {0};
    run_append(&run, (Command){.range_count = 2}, ranges, NULL);
    TRY(buffer_status(&run, error));
    TRY(recording_create(driver, ring->commands, buffer_bytes(&run), &chunk->recording, error));
    VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                               .pCommandBuffers = &chunk->recording.commands};
    TRY(driver_check(driver->QueueSubmit(driver->queue, 1, &submission, chunk->fence), action,
                     error));
    chunk->in_flight = true;
    return STATUS_OK;
}

Status ring_open(Ring *ring, Error *error) {
    if (ring->memory.mapped) {
        return STATUS_OK;
    }
    block_destroy(ring->driver, &ring->memory);
    return block_create_staging(ring->driver, (int64_t)RING_CHUNKS * RING_CHUNK_BYTES,
                                &ring->memory, error);
}

Status ring_upload(Ring *ring, Range range, const uint8_t *contents, Error *error) {
    range.written = true;
    for (int64_t done = 0; done < range.length; done += RING_CHUNK_BYTES) {
        int number = ring->next;
        ring->next = (number + 1) % RING_CHUNKS;
        TRY(await(ring, &ring->chunks[number], error));
        ring_copy(ring, memory_of(ring, number), contents + done, part_of(range, done).length);
        TRY(submit(ring, number, part_of(range, done), error));
    }
    return STATUS_OK;
}

Status ring_download(Ring *ring, Range range, uint8_t *contents, Error *error) {
    TRY(ring_finish(ring, error));
    range.written = false;
    int64_t count = ceil_divide(range.length, RING_CHUNK_BYTES);
    for (int64_t asked = 0, taken = 0; taken < count; taken++) {
        for (; asked < smaller(taken + RING_CHUNKS, count); asked++) {
            TRY(submit(ring, (int)(asked % RING_CHUNKS), part_of(range, asked * RING_CHUNK_BYTES),
                       error));
        }
        int number = (int)(taken % RING_CHUNKS);
        int64_t done = taken * RING_CHUNK_BYTES;
        TRY(await(ring, &ring->chunks[number], error));
        ring_copy(ring, contents + done, memory_of(ring, number), part_of(range, done).length);
    }
    return STATUS_OK;
}

Status ring_finish(Ring *ring, Error *error) {
    Status status = STATUS_OK;
    for (int i = 0; i < RING_CHUNKS; i++) {
        Status own = await(ring, &ring->chunks[i], status == STATUS_OK ? error : &(Error){0});
        status = status == STATUS_OK ? own : status;
    }
    return status;
}

void ring_trim(Ring *ring) {
    const Driver *driver = ring->driver;
    ring_finish(ring, &(Error){0});
    for (int i = 0; i < RING_CHUNKS; i++) {
        recording_destroy(driver, ring->commands, &ring->chunks[i].recording);
        driver->DestroyFence(driver->device, ring->chunks[i].fence, NULL);
    }
    block_destroy(driver, &ring->memory);
    if (ring->threads) {
        pool_destroy(ring->threads);
    }
    *ring = (Ring){driver, ring->commands};
}
