// The Vulkan device behind runner/device.h.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"
#include "runner/vulkan/copier.h"
#include "runner/vulkan/queue.h"

enum { BINDING_GRAIN_BYTES = 16 };

typedef struct {
    Device base;
    Driver driver;
    DeviceHeap heap;
    PipelineCache cache;
    CommandQueue queue;
    VulkanBuffer *spare;  // stands in for empty views, which Vulkan cannot bind
    DeviceKernel *copier; // NULL until it is needed
    Buffer arguments;     // of the dispatch that is being queued
} VulkanDevice;

static Range range_of(const DeviceView *view) {
    const VulkanBuffer *buffer = (const VulkanBuffer *)view->buffer;
    return (Range){buffer->block->buffer, buffer->offset + view->offset, view->length,
                   view->written};
}

// NULL if the host reaches the buffer only through the GPU's copies.
static uint8_t *mapping_of(const DeviceBuffer *base) {
    const VulkanBuffer *buffer = (const VulkanBuffer *)base;
    return buffer->block->mapped ? buffer->block->mapped + buffer->offset : NULL;
}

static Status vulkan_allocate(Device *device, int64_t bytes, DeviceBuffer **buffer, Error *error) {
    return device_heap_allocate(&((VulkanDevice *)device)->heap, bytes, (VulkanBuffer **)buffer,
                                error);
}

static void vulkan_release(Device *device, DeviceBuffer *buffer) {
    VulkanDevice *vulkan = (VulkanDevice *)device;
    // Uploads may still wait. If they fail, the device is lost, and says so again when next used.
    Error ignored;
    commands_finish(&vulkan->queue, &ignored);
    commands_forget(&vulkan->queue);
    device_heap_release(&vulkan->heap, (VulkanBuffer *)buffer);
}

static Status vulkan_write(Device *device, DeviceBuffer *buffer, Bytes contents, Error *error) {
    if (mapping_of(buffer) && contents.size > 0) {
        ring_copy(&((VulkanDevice *)device)->queue.ring, mapping_of(buffer), contents.data,
                  (int64_t)contents.size);
        return STATUS_OK;
    }
    DeviceView view = {buffer, 0, (int64_t)contents.size};
    return commands_upload(&((VulkanDevice *)device)->queue, range_of(&view), contents.data, error);
}

static Status vulkan_import(Device *device, Bytes contents, DeviceBuffer **buffer, Error *error) {
    DeviceBuffer *made = NULL;
    TRY(vulkan_allocate(device, (int64_t)contents.size, &made, error));
    Status status = vulkan_write(device, made, contents, error);
    if (status != STATUS_OK) {
        vulkan_release(device, made);
        return status;
    }
    *buffer = made;
    return STATUS_OK;
}

static Status vulkan_finish(Device *device, Error *error) {
    return commands_finish(&((VulkanDevice *)device)->queue, error);
}

static Status vulkan_read(Device *device, const DeviceView *view, void *contents, Error *error) {
    if (mapping_of(view->buffer) && view->length > 0) {
        TRY(vulkan_finish(device, error));
        ring_copy(&((VulkanDevice *)device)->queue.ring, contents,
                  mapping_of(view->buffer) + view->offset, view->length);
        return STATUS_OK;
    }
    return commands_download(&((VulkanDevice *)device)->queue, range_of(view), contents, error);
}

static void vulkan_unload(Device *device, DeviceKernel *kernel) {
    VulkanDevice *vulkan = (VulkanDevice *)device;
    commands_forget(&vulkan->queue);
    pipeline_destroy(&vulkan->driver, (Pipeline *)kernel);
    free(kernel);
}

static Status vulkan_load(Device *device, Bytes code, DeviceKernel **kernel, Error *error) {
    VulkanDevice *vulkan = (VulkanDevice *)device;
    Pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    SCOPED(LoadingKernel) loading = {device, (DeviceKernel *)pipeline};
    TRY(pipeline_create(&vulkan->driver, &vulkan->cache, code, pipeline, error));
    *kernel = loading.kernel;
    loading.kernel = NULL;
    return STATUS_OK;
}

static Status bind_view(const VulkanDevice *vulkan, DeviceView view, Range *range, Error *error) {
    if (view.length == 0) {
        view = (DeviceView){&vulkan->spare->base, 0, 1, view.written};
    }
    if (view.offset % KERNEL_ALIGNMENT != 0) {
        return FAIL(error, STATUS_INVALID, "the plan binds a view that is not aligned");
    }
    if (view.length > vulkan->base.target.binding_bytes) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported on this Vulkan device: a tensor of dynamic size has %" PRId64
                    " bytes, and the limit is %" PRId64,
                    view.length, vulkan->base.target.binding_bytes);
    }
    view.length = round_up(view.length, BINDING_GRAIN_BYTES);
    *range = range_of(&view);
    return STATUS_OK;
}

static Status narrow(int64_t size, int32_t *word, Error *error) {
    if (size > VULKAN_INDEX_LIMIT || size < -VULKAN_INDEX_LIMIT) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported on Vulkan: a size is %" PRId64 ", and the limit is %d", size,
                    VULKAN_INDEX_LIMIT);
    }
    *word = (int32_t)size;
    return STATUS_OK;
}

static Status vulkan_dispatch(Device *device, const DeviceDispatch *dispatch, Error *error) {
    VulkanDevice *vulkan = (VulkanDevice *)device;
    Pipeline *pipeline = (Pipeline *)dispatch->kernel;
    Command command = {pipeline, vulkan->driver.timestamp_bits ? dispatch->seconds : NULL,
                       pipeline->binding_count, 1 + (uint32_t)dispatch->scalar_count};
    size_t push_bytes = command.push_count * sizeof(int32_t);
    if (command.range_count > (uint32_t)dispatch->view_count ||
        (int64_t)push_bytes > device->target.push_bytes) {
        return FAIL(error, STATUS_INVALID, "the plan's dispatch does not fit its kernel");
    }
    if (dispatch->trips > vulkan->driver.trip_limit) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported on this Vulkan device: a kernel would loop up to %" PRId64
                    " times, and the driver stops at %" PRId64 "; export with static sizes",
                    dispatch->trips, vulkan->driver.trip_limit);
    }
    buffer_clear(&vulkan->arguments);
    Range *ranges = (Range *)buffer_extend(&vulkan->arguments,
                                           (command.range_count * sizeof(Range)) + push_bytes);
    TRY(buffer_status(&vulkan->arguments, error));
    int32_t *push_constants = (int32_t *)(ranges + command.range_count);
    for (uint32_t i = 0; i < command.range_count; i++) {
        TRY(bind_view(vulkan, dispatch->views[i], &ranges[i], error));
    }
    TRY(narrow(dispatch->tiles, &push_constants[0], error));
    for (int i = 0; i < dispatch->scalar_count; i++) {
        TRY(narrow(dispatch->scalars[i], &push_constants[1 + i], error));
    }
    return commands_dispatch(&vulkan->queue, command, ranges, push_constants, dispatch->trips,
                             error);
}

static bool copier_takes(const Device *device, const DeviceView *view) {
    return view->offset % KERNEL_ALIGNMENT == 0 && view->length % 4 == 0 &&
           view->length <= smaller(COPIER_MOST_BYTES, device->target.binding_bytes);
}

static Status vulkan_copy(Device *device, const DeviceView *from, const DeviceView *to,
                          Error *error) {
    VulkanDevice *vulkan = (VulkanDevice *)device;
    DeviceView views[] = {*from, *to};
    views[0].written = false;
    views[1].written = true;
    if (!copier_takes(device, from) || !copier_takes(device, to)) {
        Range ranges[] = {range_of(&views[0]), range_of(&views[1])};
        return commands_copy(&vulkan->queue, ranges, error);
    }
    if (!vulkan->copier) {
        TRY(vulkan_load(device, copier_module(), &vulkan->copier, error));
    }
    int64_t words = from->length / 4;
    DeviceDispatch dispatch = {vulkan->copier, views, 2,
                               &words,         1,     ceil_divide(words, COPIER_TILE_WORDS)};
    return vulkan_dispatch(device, &dispatch, error);
}

static void vulkan_trim(Device *device) {
    commands_trim(&((VulkanDevice *)device)->queue);
}

static void vulkan_close(Device *device) {
    VulkanDevice *vulkan = (VulkanDevice *)device;
    if (vulkan->copier) {
        vulkan_unload(device, vulkan->copier);
    }
    if (vulkan->driver.device) {
        commands_close(&vulkan->queue);
        pipeline_cache_close(&vulkan->driver, &vulkan->cache);
    }
    if (vulkan->spare) {
        device_heap_release(&vulkan->heap, vulkan->spare);
    }
    Driver_release(&vulkan->driver);
    Buffer_release(&vulkan->arguments);
    free(vulkan);
}

static const DeviceMethods METHODS = {
    .allocate = vulkan_allocate,
    .import = vulkan_import,
    .release = vulkan_release,
    .write = vulkan_write,
    .read = vulkan_read,
    .load = vulkan_load,
    .unload = vulkan_unload,
    .dispatch = vulkan_dispatch,
    .copy = vulkan_copy,
    .finish = vulkan_finish,
    .trim = vulkan_trim,
    .close = vulkan_close,
};

static Status start(VulkanDevice *vulkan, int number, const DeviceOptions *options, Error *error) {
    const Driver *driver = &vulkan->driver;
    vulkan->heap.driver = driver;
    vulkan->queue.driver = driver;
    vulkan->queue.device = &vulkan->base;
    TRY(driver_open(&vulkan->driver, number, error));
    vulkan->base = (Device){&METHODS, driver->target};
    snprintf(vulkan->base.hardware, sizeof vulkan->base.hardware, "%s",
             driver->properties.deviceName);
    TRY(commands_open(&vulkan->queue, error));
    TRY(pipeline_cache_open(driver, options->cache_folder, &vulkan->cache, error));
    return device_heap_allocate(&vulkan->heap, 0, &vulkan->spare, error);
}

Status vulkan_device_open(int number, const DeviceOptions *options, Device **device, Error *error) {
    VulkanDevice *vulkan = calloc(1, sizeof *vulkan);
    if (!vulkan) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    vulkan->base.methods = &METHODS;
    SCOPED(OpenDevice) opened = &vulkan->base;
    TRY(start(vulkan, number, options, error));
    *device = device_share(opened);
    return STATUS_OK;
}
