// Host memory for the CPU's buffers. Large ones lie side by side in slabs of huge pages, so that a
// model's many weights share few TLB entries, and none is rounded up to a huge page of its own.
#pragma once

#include "runner/device.h"

typedef struct Slab Slab;

// Start it as {0}, or with `guard_pages`.
typedef struct {
    bool guard_pages;
    Slab *open; // where the next large block goes
} Heap;

typedef struct {
    DeviceBuffer buffer;
    void *allocation; // of a small block
    Slab *slab;       // of a large or a guarded block
} HeapBlock;

// Aligned to KERNEL_ALIGNMENT; but with guard pages its end touches an unmapped page, whatever that
// leaves of its alignment, and it is filled with ones.
Status heap_allocate(Heap *heap, int64_t bytes, HeapBlock *block, Error *error);
// Does nothing to a block that only borrows its memory.
void heap_free(Heap *heap, HeapBlock *block);
