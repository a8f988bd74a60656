// How a device calls a variant.
//
// x86-64 and AArch64: a relocatable ELF object whose one global symbol, KERNEL_SYMBOL, is a
// KernelFunction. It has no undefined symbols, and no relocations but those of
// runner/cpu/relocation.c.
//
// Vulkan: a SPIR-V module with the entry point "main". View N of a dispatch is the storage buffer
// at set 0, binding N. The push constants are 32-bit integers: the number of tiles, then the
// scalars. A tile is a workgroup, numbered WorkgroupId.y * NumWorkgroups.x + WorkgroupId.x, and
// workgroups past the last tile do nothing. A view starts at a multiple of KERNEL_ALIGNMENT, and is
// bound in whole multiples of 16 bytes, at least one.
#pragma once

#include <stdint.h>

#define KERNEL_SYMBOL "kernel"

enum {
    KERNEL_ABI_VERSION = 1,
    // Scratch memory and the offsets of views are aligned to this. CPU kernels rely on no more
    // than the alignment of an element, so a caller's own buffers can be bound as they are.
    KERNEL_ALIGNMENT = 256,
    // Vulkan kernels count in 32 bits. No size or scalar is beyond this, so two of them can add up.
    VULKAN_INDEX_LIMIT = 1 << 30,
};

// Computes the tiles from `first_tile` up to `end_tile`. Tiles are independent: any thread may run
// any range. `scratch` belongs to the calling thread, and holds nothing between calls.
typedef void KernelFunction(void *const *bindings, const int64_t *scalars, int64_t first_tile,
                            int64_t end_tile, void *scratch);
