// The memory of buffers is kept for reuse, so that a loop of calls takes no new memory, and a GPU
// sees the same few commands again.
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"
#include "runner/library/state.h"

// When it must allocate, a device keeps as much spare as is in use, and this much more.
enum { SPARE_SLACK_BYTES = 1 << 20 };

static const int64_t MAX_BUFFER_BYTES = INT64_C(1) << 46;

// Sizes go up in steps of an eighth at most, so that a tensor that grows often keeps its step.
static int64_t room_for(int64_t bytes) {
    int64_t top = INT64_C(1) << (63 - __builtin_clzll((uint64_t)larger(bytes, 1)));
    return round_up(larger(bytes, 1), larger(top / 8, KERNEL_ALIGNMENT));
}

static void destroy(Allocation *allocation) {
    if (allocation->memory == &allocation->host) {
        free(allocation->host.host);
    } else {
        // A device that is lost says so again when it is next used.
        Error ignored;
        allocation->gpu->methods->finish(allocation->gpu, &ignored);
        allocation->gpu->methods->release(allocation->gpu, allocation->memory);
        OpenDevice_release(&allocation->gpu);
    }
    free(allocation);
}

void spares_keep(CroftDevice *device, int64_t bytes) {
    pthread_mutex_lock(&device->mutex);
    Allocation **link = &device->spares;
    for (; *link && bytes > 0 && (*link)->memory->bytes <= bytes; link = &(*link)->next) {
        bytes -= (*link)->memory->bytes;
    }
    Allocation *old = *link;
    *link = NULL;
    pthread_mutex_unlock(&device->mutex);
    while (old) {
        Allocation *next = old->next;
        destroy(old);
        old = next;
    }
}

static bool is_lost(const Allocation *allocation) {
    return allocation->gpu && allocation->gpu->lost;
}

static Allocation *find_spare(CroftDevice *device, int64_t room) {
    pthread_mutex_lock(&device->mutex);
    Allocation **link = &device->spares;
    while (*link && ((*link)->memory->bytes != room || is_lost(*link))) {
        link = &(*link)->next;
    }
    Allocation *found = *link;
    if (found) {
        *link = found->next;
    }
    pthread_mutex_unlock(&device->mutex);
    return found;
}

static Status out_of_memory(int64_t bytes, Error *error) {
    return FAIL(error, STATUS_EXHAUSTED, "out of memory for a buffer of %" PRId64 " bytes", bytes);
}

// A large result is written sooner on huge pages, which take fewer faults and TLB entries.
static void *allocate_host(int64_t room) {
    enum { LARGE_BYTES = 4 << 20 };
    size_t alignment = room < LARGE_BYTES ? KERNEL_ALIGNMENT : (size_t)getpagesize();
    void *memory = aligned_alloc(alignment, (size_t)room);
    if (memory && room >= LARGE_BYTES) {
        madvise(memory, (size_t)room, MADV_HUGEPAGE);
    }
    return memory;
}

static Status allocate(CroftDevice *device, int64_t room, Allocation *allocation, Error *error) {
    if (!device_is_host(device)) {
        Device *gpu = device->streams[0].device;
        TRY(gpu->methods->allocate(gpu, room, &allocation->memory, error));
        allocation->gpu = device_share(gpu);
        return STATUS_OK;
    }
    allocation->host = (DeviceBuffer){room, allocate_host(room)};
    allocation->memory = &allocation->host;
    return allocation->host.host ? STATUS_OK : out_of_memory(room, error);
}

Status spares_take(CroftDevice *device, int64_t bytes, Allocation **allocation, Error *error) {
    if (bytes < 0 || bytes > MAX_BUFFER_BYTES) {
        return out_of_memory(bytes, error);
    }
    int64_t room = device->facts.exact_buffers ? bytes : room_for(bytes);
    Allocation *taken = find_spare(device, room);
    if (!taken) {
        spares_keep(device, device->used_bytes + room + SPARE_SLACK_BYTES);
        taken = calloc(1, sizeof *taken);
        Status status = taken ? allocate(device, room, taken, error) : out_of_memory(bytes, error);
        if (status != STATUS_OK) {
            free(taken);
            return status;
        }
    }
    device->used_bytes += room;
    *allocation = taken;
    return STATUS_OK;
}

void spares_give(CroftDevice *device, Allocation *allocation) {
    if (!allocation) {
        return;
    }
    device->used_bytes -= allocation->memory->bytes;
    pthread_mutex_lock(&device->mutex);
    allocation->next = device->spares;
    device->spares = allocation;
    pthread_mutex_unlock(&device->mutex);
}
