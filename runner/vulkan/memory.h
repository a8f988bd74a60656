// A device's memory: a few large blocks, each of them one VkBuffer, and buffers as ranges of them.
#pragma once

#include "runner/device.h"
#include "runner/vulkan/driver.h"

typedef struct VulkanBuffer VulkanBuffer;
typedef struct MemoryBlock MemoryBlock;

// Start it as {0}.
struct MemoryBlock {
    VkBuffer buffer;
    VkDeviceMemory memory;
    int64_t bytes;
    uint8_t *mapped;       // NULL if the host reaches it only by copies
    bool is_cached;        // so the host may work in it, and not only copy to and from it
    VulkanBuffer *buffers; // in order of offset
    MemoryBlock *next;
};

// It takes up a multiple of KERNEL_ALIGNMENT, and never nothing.
struct VulkanBuffer {
    DeviceBuffer base;
    MemoryBlock *block;
    int64_t offset;
    VulkanBuffer *next;
};

// Start it with the driver alone. It holds nothing once its buffers are released.
typedef struct {
    const Driver *driver;
    MemoryBlock *blocks;
} DeviceHeap;

// In the device's own memory, which is mapped where the host shares it.
Status device_heap_allocate(DeviceHeap *heap, int64_t bytes, VulkanBuffer **buffer, Error *error);
void device_heap_release(DeviceHeap *heap, VulkanBuffer *buffer);

// Mapped memory of the host, for copies to and from the device. Destroy it even after a failure.
Status block_create_staging(const Driver *driver, int64_t bytes, MemoryBlock *block, Error *error);
void block_destroy(const Driver *driver, MemoryBlock *block);
