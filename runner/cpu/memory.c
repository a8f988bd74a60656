#include "runner/cpu/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    LARGE_BYTES = 128 << 10, // below this, clearing a huge page would cost a small model too much
    SLAB_BYTES = 64 << 20,   // of address space: only what is touched takes memory
};

static const int64_t MAX_BLOCK_BYTES = INT64_C(1) << 46;

// It is filled from the start, and unmapped with its last block.
struct Slab {
    uint8_t *mapping;
    int64_t bytes;
    int64_t used_bytes;
    int blocks;
};

static Slab *map_slab(int64_t bytes, int protection) {
    Slab *slab = malloc(sizeof *slab);
    void *mapping = mmap(NULL, (size_t)bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab && mapping != MAP_FAILED) {
        *slab = (Slab){mapping, bytes};
        return slab;
    }
    if (mapping != MAP_FAILED) {
        munmap(mapping, (size_t)bytes);
    }
    free(slab);
    return NULL;
}

static void allocate_large(Heap *heap, HeapBlock *block) {
    int64_t bytes = round_up(block->buffer.bytes, getpagesize());
    Slab *slab = heap->open;
    if (!slab || bytes > slab->bytes - slab->used_bytes) {
        int64_t usable = round_up(larger(bytes, SLAB_BYTES), HUGE_PAGE_BYTES);
        slab = map_slab(usable + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE);
        if (!slab) {
            return;
        }
        madvise(slab->mapping, (size_t)slab->bytes, MADV_HUGEPAGE);
        slab->used_bytes = floor_modulo(-(int64_t)slab->mapping, HUGE_PAGE_BYTES);
        heap->open = slab;
    }
    block->slab = slab;
    block->buffer.host = slab->mapping + slab->used_bytes;
    slab->used_bytes += bytes;
    slab->blocks++;
}

static void allocate_guarded(Heap *heap, HeapBlock *block) {
    int64_t bytes = round_up(block->buffer.bytes, getpagesize());
    block->slab = map_slab(getpagesize() + bytes + getpagesize(), PROT_NONE);
    if (!block->slab) {
        return;
    }
    block->slab->blocks = 1;
    uint8_t *start = block->slab->mapping + getpagesize();
    if (bytes && mprotect(start, (size_t)bytes, PROT_READ | PROT_WRITE) != 0) {
        heap_free(heap, block);
        return;
    }
    memset(start, 0xFF, (size_t)bytes);
    block->buffer.host = start + bytes - block->buffer.bytes;
}

Status heap_allocate(Heap *heap, int64_t bytes, HeapBlock *block, Error *error) {
    *block = (HeapBlock){.buffer.bytes = bytes};
    if (bytes <= MAX_BLOCK_BYTES && heap->guard_pages) {
        allocate_guarded(heap, block);
    } else if (bytes < LARGE_BYTES) {
        size_t rounded = (size_t)round_up(larger(bytes, 1), KERNEL_ALIGNMENT);
        block->buffer.host = block->allocation = aligned_alloc(KERNEL_ALIGNMENT, rounded);
    } else if (bytes <= MAX_BLOCK_BYTES) {
        allocate_large(heap, block);
    }
    if (!block->buffer.host) {
        *block = (HeapBlock){0};
        return FAIL(error, STATUS_EXHAUSTED, "out of memory for a buffer of %" PRId64 " bytes",
                    bytes);
    }
    return STATUS_OK;
}

void heap_free(Heap *heap, HeapBlock *block) {
    Slab *slab = block->slab;
    if (slab && --slab->blocks == 0) {
        heap->open = heap->open == slab ? NULL : heap->open;
        munmap(slab->mapping, (size_t)slab->bytes);
        free(slab);
    } else if (slab) {
        int64_t bytes = round_up(block->buffer.bytes, getpagesize());
        if (block->buffer.host + bytes == slab->mapping + slab->used_bytes) {
            slab->used_bytes -= bytes;
        }
        // A small hole is not worth breaking up the huge page around it.
        if (bytes >= HUGE_PAGE_BYTES / 2) {
            madvise(block->buffer.host, (size_t)bytes, MADV_DONTNEED);
        }
    }
    free(block->allocation);
    *block = (HeapBlock){0};
}
