// The Vulkan loader and one of its devices. The loader is opened at run time, so that a machine
// without it still runs on its CPU.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "artifacts/target.h"

#define VULKAN_FUNCTIONS(X)                   \
    X(DestroyInstance)                        \
    X(EnumeratePhysicalDevices)               \
    X(EnumerateDeviceExtensionProperties)     \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties)      \
    X(GetPhysicalDeviceProperties)            \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    X(CreateDevice)                           \
    X(DestroyDevice)                          \
    X(GetDeviceQueue)                         \
    X(AllocateMemory)                         \
    X(FreeMemory)                             \
    X(MapMemory)                              \
    X(CreateBuffer)                           \
    X(DestroyBuffer)                          \
    X(GetBufferMemoryRequirements)            \
    X(BindBufferMemory)                       \
    X(CreateShaderModule)                     \
    X(DestroyShaderModule)                    \
    X(CreateDescriptorSetLayout)              \
    X(DestroyDescriptorSetLayout)             \
    X(CreatePipelineLayout)                   \
    X(DestroyPipelineLayout)                  \
    X(CreatePipelineCache)                    \
    X(DestroyPipelineCache)                   \
    X(GetPipelineCacheData)                   \
    X(CreateComputePipelines)                 \
    X(DestroyPipeline)                        \
    X(CreateDescriptorPool)                   \
    X(DestroyDescriptorPool)                  \
    X(AllocateDescriptorSets)                 \
    X(UpdateDescriptorSets)                   \
    X(CreateQueryPool)                        \
    X(DestroyQueryPool)                       \
    X(GetQueryPoolResults)                    \
    X(CreateCommandPool)                      \
    X(DestroyCommandPool)                     \
    X(AllocateCommandBuffers)                 \
    X(FreeCommandBuffers)                     \
    X(BeginCommandBuffer)                     \
    X(EndCommandBuffer)                       \
    X(CmdBindPipeline)                        \
    X(CmdBindDescriptorSets)                  \
    X(CmdPushConstants)                       \
    X(CmdDispatch)                            \
    X(CmdDispatchBase)                        \
    X(CmdCopyBuffer)                          \
    X(CmdPipelineBarrier)                     \
    X(CmdResetQueryPool)                      \
    X(CmdWriteTimestamp)                      \
    X(CreateFence)                            \
    X(DestroyFence)                           \
    X(ResetFences)                            \
    X(WaitForFences)                          \
    X(QueueSubmit)

// Start it as {0}.
typedef struct {
#define X(name) PFN_vk##name name;
    VULKAN_FUNCTIONS(X)
#undef X
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkQueue queue;
    uint32_t queue_family;
    uint32_t timestamp_bits; // 0: the queue has no clock
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    VkDeviceSize allocation_limit_bytes;
    int64_t trip_limit; // of all the loops of one invocation
    // Whether a module may ask that NaN, infinities and signed zeros be kept.
    bool preserves_f32, preserves_f64;
    bool ties_f64_to_f16; // both must have the same mode of denormals
    Target target;
} Driver;

// Devices are numbered best first. STATUS_NOT_FOUND: there is no such one.
Status driver_open(Driver *driver, int number, Error *error);
void Driver_release(Driver *driver);

// Waits for a fence, and resets it.
Status driver_wait(const Driver *driver, VkFence fence, const char *action, Error *error);
// Whether it is a GPU that has only the host's memory, as those of Arm boards have.
bool driver_is_integrated(const Driver *driver);

// Turns a result into a status. `action` completes "while ...".
Status driver_check(VkResult result, const char *action, Error *error);
