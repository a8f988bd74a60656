// Stands before the Vulkan loader. It makes every device look like a GPU whose memory the host
// cannot read quickly, so that all data is staged, and prints a line for each recording, barrier,
// copy and submission. While LOSE_DEVICE is set, submissions fail as they do after a reset. With
// TILE_SECONDS, each workgroup takes that much longer, and a watchdog like amdgpu's resets the
// device if that comes to 2 s in one submission. With MATRIX_SHAPES, as in "16x8x16,16x8x32", it
// lists those shapes for f16 and for bytes. Lavapipe runs them as multiples of its own. With
// INTEGRATED, the device is a GPU that has only the host's memory, and a watchdog like Mali's.
// With SUBGROUP, its subgroups have so many invocations.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#include "wide_subgroups.h"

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

static void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    REAL(vkGetPhysicalDeviceProperties)(device, properties);
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

enum { MOST_RECORDINGS = 256 };

// What a command buffer holds.
typedef struct {
    double tiles, copied_bytes;
} Contents;

static Contents *contents_of(VkCommandBuffer commands) {
    static VkCommandBuffer known[MOST_RECORDINGS];
    static Contents contents[MOST_RECORDINGS];
    int place = 0;
    while (place < MOST_RECORDINGS - 1 && known[place] && known[place] != commands) {
        place++;
    }
    known[place] = commands;
    return &contents[place];
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    contents_of(commands)->tiles += (double)x * y * z;
    REAL(vkCmdDispatch)(commands, x, y, z);
}

static void dispatch_from(VkCommandBuffer commands, uint32_t first_x, uint32_t first_y,
                          uint32_t first_z, uint32_t x, uint32_t y, uint32_t z) {
    fputs("piece\n", stderr);
    contents_of(commands)->tiles += (double)x * y * z;
    REAL(vkCmdDispatchBase)(commands, first_x, first_y, first_z, x, y, z);
}

static VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    fputs("recording\n", stderr);
    *contents_of(commands) = (Contents){0};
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

static void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                 const VkBufferCopy *regions) {
    fputs("copy\n", stderr);
    contents_of(commands)->copied_bytes += (double)regions->size;
    REAL(vkCmdCopyBuffer)(commands, from, to, count, regions);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *work, VkFence fence) {
    const Contents *contents = contents_of(work->pCommandBuffers[0]);
    fprintf(stderr, "submission\n%.0f bytes\n", contents->copied_bytes);
    const char *slowness = getenv("TILE_SECONDS");
    double seconds = slowness ? strtod(slowness, NULL) * contents->tiles : 0;
    if (getenv("LOSE_DEVICE") || seconds >= (getenv("INTEGRATED") ? 0.5 : 2)) {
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

static uint32_t subgroup_width(void) {
    const char *text = getenv("SUBGROUP");
    return text ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

static void get_subgroups(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    REAL(vkGetPhysicalDeviceProperties2)(device, properties);
    for (VkBaseOutStructure *part = properties->pNext; part; part = part->pNext) {
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES) {
            ((VkPhysicalDeviceSubgroupProperties *)part)->subgroupSize = subgroup_width();
        }
    }
}

static VkResult create_wide(VkDevice device, const VkShaderModuleCreateInfo *wanted,
                            const VkAllocationCallbacks *allocator, VkShaderModule *module) {
    uint32_t *code = malloc(WIDE_GROWTH * wanted->codeSize);
    VkShaderModuleCreateInfo info = *wanted;
    size_t count = wanted->codeSize / sizeof *code;
    count = code ? widen_subgroups(wanted->pCode, count, subgroup_width(), code) : 0;
    info.pCode = code;
    info.codeSize = count * sizeof *code;
    VkResult result =
        count ? REAL(vkCreateShaderModule)(device, &info, allocator, module) : VK_ERROR_UNKNOWN;
    free(code);
    return result;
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
    {"vkGetPhysicalDeviceProperties", (PFN_vkVoidFunction)get_properties, "INTEGRATED"},
    {"vkCmdCopyBuffer", (PFN_vkVoidFunction)copy},
    {"vkGetPhysicalDeviceProperties2", (PFN_vkVoidFunction)get_subgroups, "SUBGROUP"},
    {"vkCreateShaderModule", (PFN_vkVoidFunction)create_wide, "SUBGROUP"},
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
