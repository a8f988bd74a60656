#include "runner/vulkan/driver.h"

#include <dlfcn.h>

#include "base/stopwatch.h"
#include "runner/vulkan/features.h"

enum { MAX_DEVICES = 64, MAX_QUEUE_FAMILIES = 32 };

// Waking a thread can take a tenth of a millisecond, so a GPU is first polled for this long.
static const double POLL_SECONDS = 0.005;

static const struct {
    VkResult result;
    Status status;
    const char *meaning;
} FAILURES[] = {
    {VK_ERROR_OUT_OF_HOST_MEMORY, STATUS_EXHAUSTED, "the host ran out of memory"},
    {VK_ERROR_OUT_OF_DEVICE_MEMORY, STATUS_EXHAUSTED, "the Vulkan device ran out of memory"},
    {VK_ERROR_TOO_MANY_OBJECTS, STATUS_EXHAUSTED, "the Vulkan device ran out of allocations"},
    {VK_ERROR_MEMORY_MAP_FAILED, STATUS_EXHAUSTED,
     "the Vulkan device's memory could not be mapped"},
    {VK_ERROR_DEVICE_LOST, STATUS_FAILED,
     "the Vulkan device was lost (it was reset or removed, or its watchdog ended a long kernel)"},
    {VK_ERROR_INCOMPATIBLE_DRIVER, STATUS_NOT_FOUND, "no Vulkan 1.1 driver was found"},
    {VK_ERROR_INITIALIZATION_FAILED, STATUS_NOT_FOUND, "no Vulkan driver could start"},
};

static const VkPhysicalDeviceType BEST_FIRST[] = {
    VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,  VK_PHYSICAL_DEVICE_TYPE_OTHER,
    VK_PHYSICAL_DEVICE_TYPE_CPU,
};

Status driver_check(VkResult result, const char *action, Error *error) {
    if (result >= VK_SUCCESS) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < COUNT_OF(FAILURES); i++) {
        if (FAILURES[i].result == result) {
            return FAIL(error, FAILURES[i].status, "%s while %s", FAILURES[i].meaning, action);
        }
    }
    return FAIL(error, STATUS_FAILED, "the Vulkan driver gave error %d while %s", result, action);
}

// A device that runs on the CPU needs the core.
Status driver_wait(const Driver *driver, VkFence fence, const char *action, Error *error) {
    double end =
        stopwatch_seconds() + (target_has(&driver->target, FEATURE_SOFTWARE) ? 0 : POLL_SECONDS);
    VkResult result = VK_TIMEOUT;
    while (result == VK_TIMEOUT) {
        uint64_t nanoseconds = stopwatch_seconds() < end ? 0 : UINT64_MAX;
        result = driver->WaitForFences(driver->device, 1, &fence, VK_TRUE, nanoseconds);
    }
    TRY(driver_check(result, action, error));
    return driver_check(driver->ResetFences(driver->device, 1, &fence), action, error);
}

bool driver_is_integrated(const Driver *driver) {
    return driver->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

static Status create_instance(Driver *driver, Error *error) {
    // It is never closed: drivers leave threads and exit handlers behind.
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    PFN_vkGetInstanceProcAddr find =
        loader ? (PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    if (!find) {
        return FAIL(error, STATUS_NOT_FOUND, "the Vulkan loader is not installed: %s", dlerror());
    }
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "croft",
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
    TRY(driver_check(create(&info, NULL, &driver->instance), "looking for devices", error));
    driver->GetInstanceProcAddr = find;
#define X(name) driver->name = (PFN_vk##name)find(driver->instance, "vk" #name);
    VULKAN_FUNCTIONS(X)
#undef X
    return STATUS_OK;
}

// Takes the device if it has Vulkan 1.1 and a queue for compute. One without graphics is better: a
// GPU may then keep more workgroups in its shared memory, and the display does not wait.
static bool consider_device(Driver *driver, VkPhysicalDevice physical) {
    driver->physical = physical;
    driver->GetPhysicalDeviceProperties(physical, &driver->properties);
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    driver->GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    const VkQueueFamilyProperties *best = NULL;
    for (const VkQueueFamilyProperties *each = families; each < families + count; each++) {
        if ((each->queueFlags & VK_QUEUE_COMPUTE_BIT) &&
            (!best || (best->queueFlags & ~each->queueFlags & VK_QUEUE_GRAPHICS_BIT))) {
            best = each;
            driver->queue_family = (uint32_t)(each - families);
            driver->timestamp_bits = each->timestampValidBits;
        }
    }
    return best && driver->properties.apiVersion >= VK_API_VERSION_1_1;
}

static Status choose_device(Driver *driver, int number, Error *error) {
    VkPhysicalDevice devices[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    TRY(driver_check(driver->EnumeratePhysicalDevices(driver->instance, &count, devices),
                     "looking for devices", error));
    int seen = 0;
    for (size_t rank = 0; rank < COUNT_OF(BEST_FIRST); rank++) {
        for (uint32_t i = 0; i < count; i++) {
            if (consider_device(driver, devices[i]) &&
                driver->properties.deviceType == BEST_FIRST[rank] && seen++ == number) {
                return STATUS_OK;
            }
        }
    }
    return FAIL(error, STATUS_NOT_FOUND,
                "there is no device vulkan:%d: this machine has %d with Vulkan 1.1", number, seen);
}

Status driver_open(Driver *driver, int number, Error *error) {
    TRY(create_instance(driver, error));
    TRY(choose_device(driver, number, error));
    TRY(features_enable(driver, error));
    driver->GetDeviceQueue(driver->device, driver->queue_family, 0, &driver->queue);
    return STATUS_OK;
}

void Driver_release(Driver *driver) {
    if (driver->device) {
        driver->DestroyDevice(driver->device, NULL);
    }
    if (driver->instance) {
        driver->DestroyInstance(driver->instance, NULL);
    }
    *driver = (Driver){0};
}
