#include "runner/vulkan/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"

// A new block is as large as all before it together, within these bounds, or fits one buffer.
enum { LEAST_BLOCK_BYTES = 16 << 20, MOST_BLOCK_BYTES = 256 << 20 };

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    READABLE = MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

// The properties to ask for: the better ones first, and last those that Vulkan promises. Memory
// that the host does not cache is so slow to read that a copy is faster.
typedef VkMemoryPropertyFlags Preferences[3]; // 0 past the last
static const Preferences FOR_DEVICE = {LOCAL | READABLE, LOCAL};
// An integrated GPU's staging memory would be no better than its own, which the host then writes.
static const Preferences FOR_INTEGRATED = {LOCAL | READABLE, LOCAL | MAPPABLE, LOCAL};
static const Preferences FOR_STAGING = {READABLE, MAPPABLE};

static bool find_type(const Driver *driver, uint32_t allowed, VkMemoryPropertyFlags wanted,
                      uint32_t *type) {
    for (*type = 0; *type < driver->memory.memoryTypeCount; (*type)++) {
        VkMemoryPropertyFlags flags = driver->memory.memoryTypes[*type].propertyFlags;
        if ((allowed >> *type & 1) && (flags & wanted) == wanted) {
            return true;
        }
    }
    return false;
}

static Status create_block(const Driver *driver, const Preferences preferences, int64_t bytes,
                           MemoryBlock *block, Error *error) {
    char action[64];
    snprintf(action, sizeof action, "allocating %" PRId64 " bytes", bytes);
    if ((VkDeviceSize)bytes > driver->allocation_limit_bytes) {
        return FAIL(error, STATUS_EXHAUSTED,
                    "the Vulkan device ran out of memory while %s: it allocates at most %" PRIu64
                    " at once",
                    action, driver->allocation_limit_bytes);
    }
    block->bytes = bytes;
    VkBufferCreateInfo buffer = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = (VkDeviceSize)bytes,
                                 .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                          VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                          VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkDevice device = driver->device;
    TRY(driver_check(driver->CreateBuffer(device, &buffer, NULL, &block->buffer), action, error));
    VkMemoryRequirements needs;
    driver->GetBufferMemoryRequirements(device, block->buffer, &needs);
    VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                   .allocationSize = needs.size};
    VkMemoryPropertyFlags granted = 0;
    for (size_t i = 0; !granted && i < sizeof(Preferences) / sizeof *preferences; i++) {
        granted = find_type(driver, needs.memoryTypeBits, preferences[i], &memory.memoryTypeIndex)
                      ? preferences[i]
                      : 0;
    }
    if (!granted) {
        return FAIL(error, STATUS_FAILED, "the Vulkan device has no memory type for buffers");
    }
    TRY(driver_check(driver->AllocateMemory(device, &memory, NULL, &block->memory), action, error));
    TRY(driver_check(driver->BindBufferMemory(device, block->buffer, block->memory, 0), action,
                     error));
    if (granted & MAPPABLE) {
        void *mapped = NULL;
        TRY(driver_check(driver->MapMemory(device, block->memory, 0, VK_WHOLE_SIZE, 0, &mapped),
                         action, error));
        block->mapped = mapped;
        block->is_cached = (granted & READABLE) == READABLE;
    }
    return STATUS_OK;
}

Status block_create_staging(const Driver *driver, int64_t bytes, MemoryBlock *block, Error *error) {
    return create_block(driver, FOR_STAGING, bytes, block, error);
}

void block_destroy(const Driver *driver, MemoryBlock *block) {
    driver->DestroyBuffer(driver->device, block->buffer, NULL);
    driver->FreeMemory(driver->device, block->memory, NULL);
    *block = (MemoryBlock){0};
}

static int64_t footprint(const VulkanBuffer *buffer) {
    return round_up(larger(buffer->base.bytes, 1), KERNEL_ALIGNMENT);
}

// Puts the buffer in the block's first gap that is long enough.
static bool settle(MemoryBlock *block, VulkanBuffer *buffer) {
    int64_t offset = 0;
    VulkanBuffer **link = &block->buffers;
    for (; *link && (*link)->offset - offset < footprint(buffer); link = &(*link)->next) {
        offset = (*link)->offset + footprint(*link);
    }
    if (block->bytes - offset < footprint(buffer)) {
        return false;
    }
    buffer->base.host = block->is_cached ? block->mapped + offset : NULL;
    buffer->block = block;
    buffer->offset = offset;
    buffer->next = *link;
    *link = buffer;
    return true;
}

static Status add_block(DeviceHeap *heap, int64_t bytes, Error *error) {
    MemoryBlock *block = calloc(1, sizeof *block);
    if (!block) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    Status status =
        create_block(heap->driver, driver_is_integrated(heap->driver) ? FOR_INTEGRATED : FOR_DEVICE,
                     bytes, block, error);
    if (status != STATUS_OK) {
        block_destroy(heap->driver, block);
        free(block);
        return status;
    }
    block->next = heap->blocks;
    heap->blocks = block;
    return STATUS_OK;
}

static Status find_room(DeviceHeap *heap, VulkanBuffer *buffer, Error *error) {
    int64_t held = 0;
    for (MemoryBlock *block = heap->blocks; block; block = block->next) {
        if (settle(block, buffer)) {
            return STATUS_OK;
        }
        held += block->bytes;
    }
    int64_t block_bytes = smaller(larger(held, LEAST_BLOCK_BYTES), MOST_BLOCK_BYTES);
    if (block_bytes <= footprint(buffer) || add_block(heap, block_bytes, error) != STATUS_OK) {
        TRY(add_block(heap, footprint(buffer), error));
    }
    settle(heap->blocks, buffer);
    return STATUS_OK;
}

Status device_heap_allocate(DeviceHeap *heap, int64_t bytes, VulkanBuffer **buffer, Error *error) {
    VulkanBuffer *made = bytes < INT64_MAX - KERNEL_ALIGNMENT ? calloc(1, sizeof *made) : NULL;
    if (!made) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    made->base.bytes = bytes;
    Status status = find_room(heap, made, error);
    if (status != STATUS_OK) {
        free(made);
        return status;
    }
    *buffer = made;
    return STATUS_OK;
}

void device_heap_release(DeviceHeap *heap, VulkanBuffer *buffer) {
    MemoryBlock *block = buffer->block;
    VulkanBuffer **place = &block->buffers;
    while (*place != buffer) {
        place = &(*place)->next;
    }
    *place = buffer->next;
    free(buffer);
    if (block->buffers) {
        return;
    }
    MemoryBlock **link = &heap->blocks;
    while (*link != block) {
        link = &(*link)->next;
    }
    *link = block->next;
    block_destroy(heap->driver, block);
    free(block);
}
