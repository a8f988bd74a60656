// What the plan interpreter needs of a CPU or a GPU. One thread uses a device at a time.
//
// `dispatch`, `copy` and `read` may only queue their work, which takes effect in order, and is done
// by the time that `finish` returns. A program keeps its buffers from call to call, so calls of the
// same sizes queue the same commands on the same buffers: a device may compare what is queued with
// what it recorded before, and submit that again.
#pragma once

#include "artifacts/target.h"

typedef struct Device Device;
typedef struct DeviceKernel DeviceKernel; // each device casts it to a type of its own

// A device's own buffer type starts with this.
typedef struct {
    int64_t bytes;
    // Where the host can read the contents after `finish`; NULL if only `read` can.
    uint8_t *host;
} DeviceBuffer;

// A range of a buffer, which the caller has checked to be inside it. It may be empty, and so may
// its buffer.
typedef struct {
    DeviceBuffer *buffer;
    int64_t offset;
    int64_t length;
    bool written;
} DeviceView;

// Its arrays last only until `dispatch` returns.
typedef struct {
    DeviceKernel *kernel;
    const DeviceView *views;
    int view_count;
    const int64_t *scalars;
    int scalar_count;
    int64_t tiles; // at least 1
    union {
        int64_t scratch_bytes; // CPU: of each thread
        int64_t trips;         // GPU: the most that all the loops of one invocation take
    };
    double *seconds; // unless it is NULL, the time taken is added to it by the next `finish`
} DeviceDispatch;

typedef struct {
    // The contents are undefined. `bytes` may be 0.
    Status (*allocate)(Device *device, int64_t bytes, DeviceBuffer **buffer, Error *error);
    // A buffer of `contents` that is never written. They may have any alignment, and outlive the
    // buffer, so the device may use them in place.
    Status (*import)(Device *device, Bytes contents, DeviceBuffer **buffer, Error *error);
    // Nothing is queued when a buffer is released, or a kernel unloaded.
    void (*release)(Device *device, DeviceBuffer *buffer);
    // Fills the start of an allocated buffer. Nothing is queued, and `contents` may then go away.
    Status (*write)(Device *device, DeviceBuffer *buffer, Bytes contents, Error *error);
    // Copies the view to the host.
    Status (*read)(Device *device, const DeviceView *view, void *contents, Error *error);

    // `code` is a variant (see artifacts/kernel_abi.h), and may then go away.
    Status (*load)(Device *device, Bytes code, DeviceKernel **kernel, Error *error);
    void (*unload)(Device *device, DeviceKernel *kernel);

    Status (*dispatch)(Device *device, const DeviceDispatch *dispatch, Error *error);
    // The views have one length, which is not 0, and do not overlap.
    Status (*copy)(Device *device, const DeviceView *from, const DeviceView *to, Error *error);
    // Waits for what is queued. Nothing is queued afterwards, even if it fails.
    Status (*finish)(Device *device, Error *error);
    // Frees the memory that it keeps for its own work. Nothing is queued.
    void (*trim)(Device *device);
    // All buffers and kernels are gone by now.
    void (*close)(Device *device);
} DeviceMethods;

// A device's own type starts with this.
struct Device {
    const DeviceMethods *methods;
    Target target;      // all that it offers
    char hardware[256]; // the maker's name for it
    // Whether a view's buffer may be a bare DeviceBuffer around any memory of the host. If not,
    // inputs reach the device through `write`.
    bool binds_host_memory;
    bool exact_buffers; // a buffer must not be reused for fewer bytes
    int threads;        // of the host, that run kernels; 0 on a GPU
    // Queued work has failed, as it does when a GPU is reset. Its buffers hold nothing that can be
    // trusted, and `finish` fails from now on. The same device can be opened again.
    bool lost;
    int sharers; // see device_share
};

enum { DEVICE_MAX_THREADS = 4096 };

typedef struct {
    int threads; // of the CPU; 0 for as many as this process may keep busy
    // For debugging kernels on the CPU: an unmapped page follows the last byte of each buffer.
    bool guard_pages;
    // Where a GPU keeps the pipelines that its driver compiled, if it can; NULL for nowhere.
    const char *cache_folder;
} DeviceOptions;

// `name` is "cpu", "vulkan" or "vulkan:N". STATUS_NOT_FOUND if the machine has no such device.
Status device_open(const char *name, const DeviceOptions *options, Device **device, Error *error);

typedef Device *OpenDevice;
void OpenDevice_release(OpenDevice *device);
// Returns the device, which then takes one more OpenDevice_release to close.
OpenDevice device_share(Device *device);
// Shares `at_hand`, which may be NULL, if that offers what is demanded. Otherwise it opens the best
// of the machine's devices that does, with the default options.
Status device_open_fitting(const Target *demands, Device *at_hand, Device **device, Error *error);
// Puts the same hardware, opened anew, in place of a device that is lost. It leaves any other, and
// the lost one if it fails.
Status device_renew(const char *name, const DeviceOptions *options, Device **device, Error *error);

// For a device's `load`: it unloads the kernel, unless that is NULL by then.
typedef struct {
    Device *device;
    DeviceKernel *kernel;
} LoadingKernel;

void LoadingKernel_release(const LoadingKernel *loading);

// What device_open calls. Vulkan's devices are numbered from 0 with no gaps, best first.
Status cpu_device_open(int number, const DeviceOptions *options, Device **device, Error *error);
Status vulkan_device_open(int number, const DeviceOptions *options, Device **device, Error *error);
