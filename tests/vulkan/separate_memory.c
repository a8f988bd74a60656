// Stands before the Vulkan loader. It makes every device look like a GPU whose memory the host
// cannot read quickly, so that all data is staged, and prints a line for each recording, barrier
// and submission. With LOSE_DEVICE set, submissions fail as they do after a reset.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static void *real_function(const char *name) {
    return dlsym(dlopen(REAL_LOADER, RTLD_NOW | RTLD_LOCAL), name);
}

#define REAL(name) ((PFN_##name)real_function(#name))

static void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *memory) {
    REAL(vkGetPhysicalDeviceMemoryProperties)(device, memory);
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
        memory->memoryTypes[i].propertyFlags &= ~(uint32_t)VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    }
}

static VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    fputs("recording\n", stderr);
    return REAL(vkBeginCommandBuffer)(commands, info);
}

static void barrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                    VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
                    const VkMemoryBarrier *barriers, uint32_t buffer_count,
                    const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                    const VkImageMemoryBarrier *images) {
    fputs("barrier\n", stderr);
    PFN_vkCmdPipelineBarrier record = REAL(vkCmdPipelineBarrier);
    record(commands, before, after, flags, count, barriers, buffer_count, buffers, image_count,
           images);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *work, VkFence fence) {
    fputs("submission\n", stderr);
    return getenv("LOSE_DEVICE") ? VK_ERROR_DEVICE_LOST
                                 : REAL(vkQueueSubmit)(queue, count, work, fence);
}

static const struct {
    const char *name;
    PFN_vkVoidFunction function;
} REPLACED[] = {
    {"vkGetPhysicalDeviceMemoryProperties", (PFN_vkVoidFunction)get_memory},
    {"vkBeginCommandBuffer", (PFN_vkVoidFunction)begin},
    {"vkCmdPipelineBarrier", (PFN_vkVoidFunction)barrier},
    {"vkQueueSubmit", (PFN_vkVoidFunction)submit},
};

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    for (size_t i = 0; i < sizeof REPLACED / sizeof *REPLACED; i++) {
        if (strcmp(name, REPLACED[i].name) == 0) {
            return REPLACED[i].function;
        }
    }
    return REAL(vkGetInstanceProcAddr)(instance, name);
}
