// Buffers are kept for reuse, so that a loop of calls allocates nothing, and a GPU sees the same
// few commands again.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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

static void destroy(CroftBuffer *buffer) {
    if (buffer->memory == &buffer->host) {
        free(buffer->host.host);
    } else {
        // A device that is lost says so again when it is next used.
        Error ignored;
        buffer->gpu->methods->finish(buffer->gpu, &ignored);
        buffer->gpu->methods->release(buffer->gpu, buffer->memory);
        OpenDevice_release(&buffer->gpu);
    }
    free(buffer);
}

void spares_keep(CroftDevice *device, int64_t bytes) {
    pthread_mutex_lock(&device->mutex);
    CroftBuffer **link = &device->spares;
    for (; *link && (*link)->memory->bytes <= bytes; link = &(*link)->next) {
        bytes -= (*link)->memory->bytes;
    }
    CroftBuffer *old = *link;
    *link = NULL;
    pthread_mutex_unlock(&device->mutex);
    while (old) {
        CroftBuffer *next = old->next;
        destroy(old);
        old = next;
    }
}

static bool is_lost(const CroftBuffer *buffer) {
    return buffer->gpu && buffer->gpu->lost;
}

Status buffer_check_kept(const CroftBuffer *buffer, Error *error) {
    return is_lost(buffer)
               ? FAIL(error, STATUS_FAILED,
                      "the buffer's contents went when the device was lost: make it again")
               : STATUS_OK;
}

static CroftBuffer *find_spare(CroftDevice *device, int64_t room) {
    pthread_mutex_lock(&device->mutex);
    CroftBuffer **link = &device->spares;
    while (*link && ((*link)->memory->bytes != room || is_lost(*link))) {
        link = &(*link)->next;
    }
    CroftBuffer *found = *link;
    if (found) {
        *link = found->next;
    }
    pthread_mutex_unlock(&device->mutex);
    return found;
}

static Status out_of_memory(int64_t bytes, Error *error) {
    return FAIL(error, STATUS_EXHAUSTED, "out of memory for a buffer of %" PRId64 " bytes", bytes);
}

static Status allocate(CroftDevice *device, int64_t room, CroftBuffer *buffer, Error *error) {
    if (!device_is_host(device)) {
        Device *gpu = device->lanes[0].device;
        TRY(gpu->methods->allocate(gpu, room, &buffer->memory, error));
        buffer->gpu = device_share(gpu);
        return STATUS_OK;
    }
    buffer->host = (DeviceBuffer){room, aligned_alloc(KERNEL_ALIGNMENT, (size_t)room)};
    buffer->memory = &buffer->host;
    return buffer->host.host ? STATUS_OK : out_of_memory(room, error);
}

Status spares_take(CroftDevice *device, int64_t bytes, CroftBuffer **buffer, Error *error) {
    if (bytes < 0 || bytes > MAX_BUFFER_BYTES) {
        return out_of_memory(bytes, error);
    }
    int64_t room = room_for(bytes);
    CroftBuffer *taken = find_spare(device, room);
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
    taken->device = device;
    taken->bytes = bytes;
    device->holders++;
    *buffer = taken;
    return STATUS_OK;
}

void croft_buffer_release(CroftBuffer *buffer) {
    if (!buffer) {
        return;
    }
    CroftDevice *device = buffer->device;
    device->used_bytes -= buffer->memory->bytes;
    pthread_mutex_lock(&device->mutex);
    buffer->next = device->spares;
    device->spares = buffer;
    pthread_mutex_unlock(&device->mutex);
    croft_device_close(device);
}

static Status create(CroftDevice *device, Bytes contents, CroftBuffer **buffer, Error *error) {
    if (contents.size && !contents.data) {
        return FAIL(error, STATUS_INVALID, "a buffer's contents are NULL");
    }
    if (device_is_host(device)) {
        TRY(spares_take(device, (int64_t)contents.size, buffer, error));
        if (contents.size) {
            memcpy((*buffer)->memory->host, contents.data, contents.size);
        }
        return STATUS_OK;
    }
    SCOPED(TakenLane) lane = lane_take(device, 0);
    Device *gpu = NULL;
    TRY(lane_open(&lane, &gpu, error));
    TRY(spares_take(device, (int64_t)contents.size, buffer, error));
    TRY(contents.size ? gpu->methods->write(gpu, (*buffer)->memory, contents, error) : STATUS_OK);
    return gpu->methods->finish(gpu, error);
}

CroftStatus croft_buffer_create(CroftDevice *device, const void *contents, size_t bytes,
                                CroftBuffer **buffer, CroftError *error) {
    Error cause;
    *buffer = NULL;
    Status status = device ? create(device, (Bytes){contents, bytes}, buffer, &cause)
                           : FAIL(&cause, STATUS_INVALID, "the device is NULL");
    if (status != STATUS_OK) {
        croft_buffer_release(*buffer);
        *buffer = NULL;
    }
    return conclude(status, &cause, error);
}

size_t croft_buffer_bytes(const CroftBuffer *buffer) {
    return (size_t)buffer->bytes;
}

const void *croft_buffer_data(const CroftBuffer *buffer) {
    return buffer->memory->host;
}

static Status read_start(const CroftBuffer *buffer, void *contents, size_t bytes, Error *error) {
    if (!buffer || (bytes && !contents)) {
        return FAIL(error, STATUS_INVALID, "the buffer, or the memory to read it into, is NULL");
    }
    if (bytes > (size_t)buffer->bytes) {
        return FAIL(error, STATUS_INVALID, "cannot read %zu bytes of a buffer of %" PRId64, bytes,
                    buffer->bytes);
    }
    if (!bytes) {
        return STATUS_OK;
    }
    Device *gpu = buffer->gpu;
    if (!gpu) {
        memcpy(contents, buffer->memory->host, bytes);
        return STATUS_OK;
    }
    SCOPED(TakenLane) lane = lane_take(buffer->device, 0);
    TRY(buffer_check_kept(buffer, error));
    TRY(gpu->methods->read(gpu, &(DeviceView){buffer->memory, 0, (int64_t)bytes}, contents, error));
    return gpu->methods->finish(gpu, error);
}

CroftStatus croft_buffer_read(const CroftBuffer *buffer, void *contents, size_t bytes,
                              CroftError *error) {
    Error cause;
    return conclude(read_start(buffer, contents, bytes, &cause), &cause, error);
}
