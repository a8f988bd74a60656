// The host's processor as a device. It queues nothing: work is done when its method returns.
#include "runner/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/stopwatch.h"
#include "runner/cpu/elf.h"
#include "runner/cpu/memory.h"
#include "runner/cpu/pool.h"
#include "runner/cpu/probe.h"
#include "runner/cpu/processor.h"

enum { COPY_TILE_BYTES = 64 << 10 };

typedef struct {
    Device device;
    Heap heap;
    Pool *pool;
    Buffer bindings;
    int64_t scratch_bytes;
    HeapBlock *scratch_blocks; // one for each thread
    void **scratch;            // their addresses
} CpuDevice;

static Status out_of_memory(Error *error) {
    return FAIL(error, STATUS_EXHAUSTED, "out of memory");
}

// Keeps a copy of the block as a buffer that cpu_release frees.
static Status keep_block(CpuDevice *cpu, HeapBlock block, DeviceBuffer **buffer, Error *error) {
    HeapBlock *kept = malloc(sizeof *kept);
    if (!kept) {
        heap_free(&cpu->heap, &block);
        return out_of_memory(error);
    }
    *kept = block;
    *buffer = &kept->buffer;
    return STATUS_OK;
}

static Status cpu_allocate(Device *device, int64_t bytes, DeviceBuffer **buffer, Error *error) {
    CpuDevice *cpu = (CpuDevice *)device;
    HeapBlock block;
    TRY(heap_allocate(&cpu->heap, bytes, &block, error));
    return keep_block(cpu, block, buffer, error);
}

static void cpu_release(Device *device, DeviceBuffer *buffer) {
    heap_free(&((CpuDevice *)device)->heap, (HeapBlock *)buffer);
    free(buffer);
}

static void copy_tiles(void *const *bindings, const int64_t *scalars, int64_t first_tile,
                       int64_t end_tile, void *scratch) {
    (void)scratch;
    int64_t start = first_tile * COPY_TILE_BYTES;
    int64_t end = smaller(end_tile * COPY_TILE_BYTES, scalars[0]);
    memcpy((uint8_t *)bindings[1] + start, (uint8_t *)bindings[0] + start, (size_t)(end - start));
}

static Status copy_bytes(Device *device, const void *from, void *to, int64_t bytes) {
    CpuDevice *cpu = (CpuDevice *)device;
    if (bytes > 0) {
        void *bindings[] = {(void *)from, to};
        int64_t tiles = ceil_divide(bytes, COPY_TILE_BYTES);
        pool_run(cpu->pool, &(PoolJob){copy_tiles, bindings, &bytes, cpu->scratch, tiles});
    }
    return STATUS_OK;
}

static Status cpu_write(Device *device, DeviceBuffer *buffer, Bytes contents, Error *error) {
    (void)error;
    return copy_bytes(device, contents.data, buffer->host, (int64_t)contents.size);
}

static uint8_t *view_address(const DeviceView *view) {
    return view->offset ? view->buffer->host + view->offset : view->buffer->host;
}

static Status cpu_read(Device *device, const DeviceView *view, void *contents, Error *error) {
    (void)error;
    return copy_bytes(device, view_address(view), contents, view->length);
}

static Status cpu_copy(Device *device, const DeviceView *from, const DeviceView *to, Error *error) {
    return cpu_read(device, from, view_address(to), error);
}

static Status cpu_import(Device *device, Bytes contents, DeviceBuffer **buffer, Error *error) {
    // The elements are no wider than the lowest bit of the size, and need no more than 8.
    size_t widths = contents.size | 8;
    bool aligned = (uintptr_t)contents.data % (widths & (0 - widths)) == 0;
    if (aligned && device->binds_host_memory) {
        HeapBlock borrowed = {{(int64_t)contents.size, (uint8_t *)contents.data}};
        return keep_block((CpuDevice *)device, borrowed, buffer, error);
    }
    TRY(cpu_allocate(device, (int64_t)contents.size, buffer, error));
    return cpu_write(device, *buffer, contents, error);
}

static void cpu_unload(Device *device, DeviceKernel *kernel) {
    (void)device;
    ElfKernel_release((ElfKernel *)kernel);
    free(kernel);
}

static Status cpu_load(Device *device, Bytes code, DeviceKernel **kernel, Error *error) {
    ElfKernel *loaded = calloc(1, sizeof *loaded);
    if (!loaded) {
        return out_of_memory(error);
    }
    SCOPED(LoadingKernel) loading = {device, (DeviceKernel *)loaded};
    TRY(elf_kernel_load(code, loaded, error));
    *kernel = loading.kernel;
    loading.kernel = NULL;
    return STATUS_OK;
}

static void free_scratch(CpuDevice *cpu) {
    for (int i = cpu->device.threads; cpu->scratch_blocks && i-- > 0;) {
        heap_free(&cpu->heap, &cpu->scratch_blocks[i]);
    }
    cpu->scratch_bytes = -1;
}

static Status resize_scratch(CpuDevice *cpu, int64_t bytes, Error *error) {
    free_scratch(cpu);
    int64_t rounded = round_up(smaller(bytes, INT64_MAX / 2), KERNEL_ALIGNMENT);
    for (int i = 0; i < cpu->device.threads; i++) {
        TRY(heap_allocate(&cpu->heap, rounded, &cpu->scratch_blocks[i], error));
        cpu->scratch[i] = cpu->scratch_blocks[i].buffer.host;
    }
    cpu->scratch_bytes = bytes;
    return STATUS_OK;
}

static Status cpu_dispatch(Device *device, const DeviceDispatch *dispatch, Error *error) {
    CpuDevice *cpu = (CpuDevice *)device;
    if (dispatch->scratch_bytes > cpu->scratch_bytes ||
        (device->exact_buffers && dispatch->scratch_bytes != cpu->scratch_bytes)) {
        TRY(resize_scratch(cpu, dispatch->scratch_bytes, error));
    }
    size_t bytes = (size_t)dispatch->view_count * sizeof(void *);
    if (bytes > cpu->bindings.size && !buffer_extend(&cpu->bindings, bytes)) {
        buffer_clear(&cpu->bindings);
        return out_of_memory(error);
    }
    void **bindings = (void **)cpu->bindings.data;
    for (int i = 0; i < dispatch->view_count; i++) {
        bindings[i] = view_address(&dispatch->views[i]);
    }
    double start = dispatch->seconds ? stopwatch_seconds() : 0;
    pool_run(cpu->pool, &(PoolJob){((ElfKernel *)dispatch->kernel)->function, bindings,
                                   dispatch->scalars, cpu->scratch, dispatch->tiles});
    if (dispatch->seconds) {
        *dispatch->seconds += stopwatch_seconds() - start;
    }
    return STATUS_OK;
}

static Status cpu_finish(Device *device, Error *error) {
    (void)device;
    (void)error;
    return STATUS_OK;
}

static void cpu_trim(Device *device) {
    free_scratch((CpuDevice *)device);
}

static void cpu_close(Device *device) {
    CpuDevice *cpu = (CpuDevice *)device;
    pool_destroy(cpu->pool);
    free_scratch(cpu);
    free(cpu->scratch_blocks);
    free((void *)cpu->scratch);
    Buffer_release(&cpu->bindings);
    free(cpu);
}

static const DeviceMethods METHODS = {
    .allocate = cpu_allocate,
    .import = cpu_import,
    .release = cpu_release,
    .write = cpu_write,
    .read = cpu_read,
    .load = cpu_load,
    .unload = cpu_unload,
    .dispatch = cpu_dispatch,
    .copy = cpu_copy,
    .finish = cpu_finish,
    .trim = cpu_trim,
    .close = cpu_close,
};

Status cpu_device_open(int number, const DeviceOptions *options, Device **device, Error *error) {
    (void)number;
    int threads =
        options->threads ? options->threads : (int)smaller(probe_threads(), DEVICE_MAX_THREADS);
    if (threads < 1 || threads > DEVICE_MAX_THREADS) {
        return FAIL(error, STATUS_USAGE, "the number of threads must be from 1 to %d",
                    DEVICE_MAX_THREADS);
    }
    CpuDevice *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        return out_of_memory(error);
    }
    Processor processor = processor_probe();
    *cpu = (CpuDevice){
        .device = {.methods = &METHODS,
                   .target = processor_target(&processor),
                   .binds_host_memory = !options->guard_pages,
                   .exact_buffers = options->guard_pages,
                   .threads = threads},
        .heap.guard_pages = options->guard_pages,
        .pool = pool_create(threads),
        .scratch_blocks = calloc((size_t)threads, sizeof(HeapBlock)),
        .scratch = (void **)calloc((size_t)threads, sizeof(void *)),
    };
    if (!cpu->pool || !cpu->scratch_blocks || !cpu->scratch) {
        cpu_close(&cpu->device);
        return out_of_memory(error);
    }
    snprintf(cpu->device.hardware, sizeof cpu->device.hardware, "%s", processor.brand);
    *device = &cpu->device;
    return STATUS_OK;
}
