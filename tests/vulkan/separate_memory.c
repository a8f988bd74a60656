// Stands before the Vulkan loader. It makes every device look like a GPU whose memory the host
// cannot read quickly, so that all data is staged, and prints a line for each recording, barrier
// and submission. While LOSE_DEVICE is set, submissions fail as they do after a reset. With
// TILE_SECONDS, each workgroup takes that much longer, and a watchdog like amdgpu's resets the
// device if that comes to 2 s in one submission. With MATRIX_SHAPES, as in "16x8x16,16x8x32", it
// lists those shapes for f16 and for bytes. Lavapipe runs them as multiples of its own.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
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

enum { MOST_RECORDINGS = 256, WATCHDOG_SECONDS = 2 };

// The count of workgroups in a command buffer.
static double *tiles_of(VkCommandBuffer commands) {
    static VkCommandBuffer known[MOST_RECORDINGS];
    static double tiles[MOST_RECORDINGS];
    int place = 0;
    while (place < MOST_RECORDINGS - 1 && known[place] && known[place] != commands) {
        place++;
    }
    known[place] = commands;
    return &tiles[place];
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    *tiles_of(commands) += (double)x * y * z;
    REAL(vkCmdDispatch)(commands, x, y, z);
}

static void dispatch_from(VkCommandBuffer commands, uint32_t first_x, uint32_t first_y,
                          uint32_t first_z, uint32_t x, uint32_t y, uint32_t z) {
    fputs("piece\n", stderr);
    *tiles_of(commands) += (double)x * y * z;
    REAL(vkCmdDispatchBase)(commands, first_x, first_y, first_z, x, y, z);
}

static VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    fputs("recording\n", stderr);
    *tiles_of(commands) = 0;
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
    const char *slowness = getenv("TILE_SECONDS");
    double seconds = slowness ? strtod(slowness, NULL) * *tiles_of(work->pCommandBuffers[0]) : 0;
    if (getenv("LOSE_DEVICE") || seconds >= WATCHDOG_SECONDS) {
        return VK_ERROR_DEVICE_LOST;
    }
    usleep((useconds_t)(seconds * 1e6));
    return REAL(vkQueueSubmit)(queue, count, work, fence);
}

typedef struct {
    uint32_t structure;
    void *next;
    uint32_t sides[3], components[4];
    VkBool32 saturates;
    uint32_t scope;
} MatrixShape;

static VkResult list_shapes(VkPhysicalDevice device, uint32_t *count, MatrixShape *shapes) {
    enum { F16 = 0, F32 = 1, I8 = 3, I32 = 5, SUBGROUP = 3 };
    (void)device;
    char *text = getenv("MATRIX_SHAPES");
    *count = 2;
    for (int i = 0; shapes && text && i < 2; i++) {
        shapes[i] =
            (MatrixShape){shapes[i].structure, .scope = SUBGROUP,
                          .components = {i ? I8 : F16, i ? I8 : F16, i ? I32 : F32, i ? I32 : F32}};
        for (int side = 0; side < 3; side++) {
            shapes[i].sides[side] = (uint32_t)strtoul(text, &text, 10);
            text++;
        }
    }
    return VK_SUCCESS;
}

// Enables the flexible dimensions of VK_NV_cooperative_matrix2.
static VkResult create_flexible(VkPhysicalDevice physical, const VkDeviceCreateInfo *wanted,
                                const VkAllocationCallbacks *allocator, VkDevice *device) {
    enum { MATRIX_2_FEATURES = 1000593000, MOST_EXTENSIONS = 64 };
    struct {
        uint32_t structure;
        const void *next;
        VkBool32 in_workgroups, flexible, others[5];
    } features = {MATRIX_2_FEATURES, wanted->pNext, .flexible = VK_TRUE};
    const char *extensions[MOST_EXTENSIONS] = {"VK_NV_cooperative_matrix2"};
    memcpy((void *)&extensions[1], (const void *)wanted->ppEnabledExtensionNames,
           wanted->enabledExtensionCount * sizeof *extensions);
    VkDeviceCreateInfo info = *wanted;
    info.pNext = &features;
    info.enabledExtensionCount++;
    info.ppEnabledExtensionNames = extensions;
    return REAL(vkCreateDevice)(physical, &info, allocator, device);
}

static const struct {
    const char *name;
    PFN_vkVoidFunction function;
    const char *variable; // NULL, or what must be set
} REPLACED[] = {
    {"vkGetPhysicalDeviceMemoryProperties", (PFN_vkVoidFunction)get_memory},
    {"vkBeginCommandBuffer", (PFN_vkVoidFunction)begin},
    {"vkCmdPipelineBarrier", (PFN_vkVoidFunction)barrier},
    {"vkCmdDispatch", (PFN_vkVoidFunction)dispatch},
    {"vkCmdDispatchBase", (PFN_vkVoidFunction)dispatch_from},
    {"vkQueueSubmit", (PFN_vkVoidFunction)submit},
    {"vkCreateDevice", (PFN_vkVoidFunction)create_flexible, "MATRIX_SHAPES"},
    {"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR", (PFN_vkVoidFunction)list_shapes,
     "MATRIX_SHAPES"},
};

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    for (size_t i = 0; i < sizeof REPLACED / sizeof *REPLACED; i++) {
        if (strcmp(name, REPLACED[i].name) == 0 &&
            (!REPLACED[i].variable || getenv(REPLACED[i].variable))) {
            return REPLACED[i].function;
        }
    }
    return REAL(vkGetInstanceProcAddr)(instance, name);
}
