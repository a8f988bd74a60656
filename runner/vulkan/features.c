#include "runner/vulkan/features.h"

#include <string.h>

#include "artifacts/kernel_abi.h"
#include "base/arena.h"
#include "base/integer.h"

// VK_KHR_cooperative_matrix and VK_KHR_shader_bfloat16 are newer than Debian 12's headers.
enum {
    STRUCTURE_MATRIX_FEATURES = 1000506000,
    STRUCTURE_MATRIX_SHAPE = 1000506001,
    STRUCTURE_BF16_FEATURES = 1000141000,
    COMPONENT_F16 = 0,
    COMPONENT_F32 = 1,
    COMPONENT_I8 = 3,
    COMPONENT_I32 = 5,
    COMPONENT_BF16 = 1000141000,
    SCOPE_SUBGROUP = 3,
};

typedef struct {
    uint32_t structure;
    void *next;
} Header;

typedef struct {
    Header header;
    VkBool32 matrices, robust_access;
} MatrixFeatures;

typedef struct {
    Header header;
    VkBool32 type, dot_product, matrices;
} Bf16Features;

typedef struct {
    Header header;
    uint32_t rows, columns, steps;
    uint32_t left, right, sums, result;
    VkBool32 saturates;
    uint32_t scope;
} MatrixShape;

typedef VkResult (*ListMatrixShapes)(VkPhysicalDevice physical, uint32_t *count,
                                     MatrixShape *shapes);

// The chain of features is filled by the device, and then handed back to enable them.
typedef struct {
    Driver *driver;
    Arena *arena;
    VkExtensionProperties *offered;
    uint32_t offered_count;
    LIST(const char *) extensions;
    VkPhysicalDeviceFeatures2 chain;
    VkPhysicalDevice16BitStorageFeatures storage16;
    VkPhysicalDevice8BitStorageFeatures storage8;
    VkPhysicalDeviceShaderFloat16Int8Features halves;
    VkPhysicalDeviceSubgroupSizeControlFeatures full_subgroups;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dots;
    MatrixFeatures matrices;
    Bf16Features bf16;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkPhysicalDeviceSubgroupProperties subgroups;
} Probe;

static bool take_extension(Probe *probe, const char *name) {
    for (uint32_t i = 0; i < probe->offered_count; i++) {
        if (strcmp(probe->offered[i].extensionName, name) == 0) {
            PUSH(probe->arena, &probe->extensions, name);
            return true;
        }
    }
    return false;
}

// A NULL extension stands for Vulkan 1.1 itself.
static bool ask_for(Probe *probe, const char *extension, void *features, uint32_t structure) {
    if (extension && !take_extension(probe, extension)) {
        return false;
    }
    Header header = {structure, probe->chain.pNext};
    memcpy(features, &header, sizeof header);
    probe->chain.pNext = features;
    return true;
}

static void read_features(Probe *probe) {
    probe->chain.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    ask_for(probe, NULL, &probe->storage16,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
    ask_for(probe, "VK_KHR_8bit_storage", &probe->storage8,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES);
    ask_for(probe, "VK_KHR_shader_float16_int8", &probe->halves,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
    ask_for(probe, "VK_EXT_subgroup_size_control", &probe->full_subgroups,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    ask_for(probe, "VK_KHR_shader_integer_dot_product", &probe->dots,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES);
    if (ask_for(probe, "VK_KHR_cooperative_matrix", &probe->matrices, STRUCTURE_MATRIX_FEATURES)) {
        ask_for(probe, "VK_KHR_vulkan_memory_model", &probe->memory_model,
                VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES);
        ask_for(probe, "VK_KHR_shader_bfloat16", &probe->bf16, STRUCTURE_BF16_FEATURES);
    }
    probe->driver->GetPhysicalDeviceFeatures2(probe->driver->physical, &probe->chain);
    // Once the model is enabled, the atomics of any kernel need this scope of it.
    probe->memory_model.vulkanMemoryModel &= probe->memory_model.vulkanMemoryModelDeviceScope;
}

static void read_properties(Probe *probe) {
    Driver *driver = probe->driver;
    probe->floats.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES;
    probe->subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES;
    probe->subgroups.pNext =
        take_extension(probe, "VK_KHR_shader_float_controls") ? &probe->floats : NULL;
    VkPhysicalDeviceMaintenance3Properties allocations = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES, .pNext = &probe->subgroups};
    VkPhysicalDeviceProperties2 properties = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                              .pNext = &allocations};
    driver->GetPhysicalDeviceProperties2(driver->physical, &properties);
    driver->GetPhysicalDeviceMemoryProperties(driver->physical, &driver->memory);
    driver->allocation_limit_bytes = allocations.maxMemoryAllocationSize;
    // Mesa's software driver ends loops early past this, and reports nothing.
    bool is_lavapipe = driver->properties.vendorID == VK_VENDOR_ID_MESA &&
                       driver->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    driver->trip_limit = is_lavapipe ? UINT16_MAX : INT64_MAX;
    driver->preserves_f32 = probe->floats.shaderSignedZeroInfNanPreserveFloat32;
    driver->preserves_f64 = probe->floats.shaderSignedZeroInfNanPreserveFloat64;
    driver->ties_f64_to_f16 =
        probe->floats.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
}

// It must give the bits that the emulation gives, whatever f32 is left to do.
static bool widens_f16_exactly(const Probe *probe) {
    const VkPhysicalDeviceFloatControlsProperties *floats = &probe->floats;
    return probe->halves.shaderFloat16 && probe->driver->preserves_f32 &&
           floats->shaderSignedZeroInfNanPreserveFloat16 && floats->shaderDenormPreserveFloat16 &&
           floats->denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE &&
           (!probe->driver->ties_f64_to_f16 || floats->shaderDenormPreserveFloat64);
}

static int64_t subgroup_size(const Probe *probe) {
    bool usable = probe->full_subgroups.computeFullSubgroups &&
                  (probe->subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                  (probe->subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT);
    return usable && probe->subgroups.subgroupSize > 1 ? probe->subgroups.subgroupSize : 0;
}

// The first of MATRIX_SHAPES that the driver has for these factors and sums, or 0. Unless `wanted`
// is 0, only that shape counts.
static int64_t matrix_shape(const Probe *probe, uint32_t factors, uint32_t sums, int64_t wanted) {
    static const int64_t KNOWN[] = {
#define X(rows, columns, depth) MATRIX_SHAPE(rows, columns, depth),
        MATRIX_SHAPES(X)
#undef X
    };
    const Driver *driver = probe->driver;
    ListMatrixShapes list = (ListMatrixShapes)driver->GetInstanceProcAddr(
        driver->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    uint32_t count = 0;
    if (!list || list(driver->physical, &count, NULL) < 0) {
        return 0;
    }
    MatrixShape *shapes = NEW_ARRAY(probe->arena, MatrixShape, count);
    for (uint32_t i = 0; i < count; i++) {
        shapes[i].header.structure = STRUCTURE_MATRIX_SHAPE;
    }
    list(driver->physical, &count, shapes);
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++) {
        for (const MatrixShape *shape = shapes; shape < shapes + count; shape++) {
            if (MATRIX_SHAPE(shape->rows, shape->columns, shape->steps) == KNOWN[i] &&
                (!wanted || KNOWN[i] == wanted) && shape->left == factors &&
                shape->right == factors && shape->sums == sums && shape->result == sums &&
                !shape->saturates && shape->scope == SCOPE_SUBGROUP) {
                return KNOWN[i];
            }
        }
    }
    return 0;
}

static uint64_t feature_if(bool offered, Feature feature) {
    return offered ? UINT64_C(1) << feature : 0;
}

static void add_matrices(const Probe *probe, Target *target) {
    if (probe->halves.shaderFloat16) {
        target->matrix = matrix_shape(probe, COMPONENT_F16, COMPONENT_F32, 0);
    }
    if (probe->halves.shaderInt8) {
        target->matrix_i8 = matrix_shape(probe, COMPONENT_I8, COMPONENT_I32, 0);
    }
    if (target->matrix && probe->bf16.matrices &&
        matrix_shape(probe, COMPONENT_BF16, COMPONENT_F32, target->matrix)) {
        target_add(target, FEATURE_MATRIX_BF16);
    }
}

static Target target_of(const Probe *probe) {
    const VkPhysicalDeviceLimits *limits = &probe->driver->properties.limits;
    bool is_software = probe->driver->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    int64_t range = smaller(limits->maxStorageBufferRange, VULKAN_INDEX_LIMIT);
    Target target = {
        .family = TARGET_VULKAN,
        .features = feature_if(probe->chain.features.shaderFloat64, FEATURE_F64) |
                    feature_if(probe->chain.features.shaderInt64, FEATURE_INT64) |
                    feature_if(widens_f16_exactly(probe), FEATURE_F16) |
                    feature_if(probe->dots.shaderIntegerDotProduct, FEATURE_DOT) |
                    feature_if(is_software, FEATURE_SOFTWARE) |
                    feature_if(probe->storage8.storageBuffer8BitAccess, FEATURE_STORAGE8) |
                    feature_if(probe->storage16.storageBuffer16BitAccess, FEATURE_STORAGE16),
        .bindings = smaller(limits->maxPerStageDescriptorStorageBuffers,
                            limits->maxDescriptorSetStorageBuffers),
        .binding_bytes = range - (range % KERNEL_ALIGNMENT),
        .shared_bytes = limits->maxComputeSharedMemorySize,
        .invocations =
            smaller(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
        .push_bytes = limits->maxPushConstantsSize,
        .subgroup = subgroup_size(probe),
    };
    if (target.subgroup && probe->matrices.matrices && probe->memory_model.vulkanMemoryModel) {
        add_matrices(probe, &target);
    }
    return target;
}

Status features_enable(Driver *driver, Error *error) {
    SCOPED(Arena) arena = {0};
    Probe probe = {driver, &arena};
    const char *action = "opening the device";
    TRY(driver_check(driver->EnumerateDeviceExtensionProperties(driver->physical, NULL,
                                                                &probe.offered_count, NULL),
                     action, error));
    probe.offered = NEW_ARRAY(&arena, VkExtensionProperties, probe.offered_count);
    TRY(driver_check(driver->EnumerateDeviceExtensionProperties(
                         driver->physical, NULL, &probe.offered_count, probe.offered),
                     action, error));
    read_features(&probe);
    read_properties(&probe);
    driver->target = target_of(&probe);

    // Kernels guard their own accesses, and a driver's checks would cost time.
    probe.chain.features =
        (VkPhysicalDeviceFeatures){.shaderFloat64 = probe.chain.features.shaderFloat64};
    probe.matrices.robust_access = false;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = driver->queue_family, .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {
        VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &probe.chain,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = (uint32_t)probe.extensions.count,
        .ppEnabledExtensionNames = probe.extensions.items,
    };
    return driver_check(driver->CreateDevice(driver->physical, &info, NULL, &driver->device),
                        action, error);
}
