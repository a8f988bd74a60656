// Buffers: the caller's handles on memory of a device.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "runner/library/state.h"

Status buffer_new(CroftDevice *device, CroftBuffer **buffer, Error *error) {
    *buffer = malloc(sizeof **buffer);
    if (!*buffer) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    **buffer = (CroftBuffer){device, NULL, pitch_dense(0)};
    device->holders++;
    return STATUS_OK;
}

void croft_buffer_release(CroftBuffer *buffer) {
    if (!buffer) {
        return;
    }
    CroftDevice *device = buffer->device;
    spares_give(device, buffer->allocation);
    free(buffer);
    croft_device_close(device);
}

// Even a reader counts itself.
static atomic_int *users_of(const CroftBuffer *buffer) {
    return &((CroftBuffer *)buffer)->users;
}

Status buffer_enter(const CroftBuffer *buffer, bool changes, Error *error) {
    int users = *users_of(buffer);
    do {
        if (users == BUFFER_CHANGING || (changes && users > 0)) {
            return FAIL(error, STATUS_INVALID,
                        "one thread is using the buffer while another donates or truncates it");
        }
    } while (!atomic_compare_exchange_weak(users_of(buffer), &users,
                                           changes ? BUFFER_CHANGING : users + 1));
    if (!buffer->allocation) {
        buffer_leave(buffer);
        return FAIL(error, STATUS_INVALID,
                    "the buffer was donated to a call: use that call's result");
    }
    return STATUS_OK;
}

void buffer_leave(const CroftBuffer *buffer) {
    *users_of(buffer) -= *users_of(buffer) == BUFFER_CHANGING ? BUFFER_CHANGING : 1;
}

typedef const CroftBuffer *EnteredBuffer;

static void EnteredBuffer_release(const EnteredBuffer *entered) {
    buffer_leave(*entered);
}

Status buffer_check_kept(const CroftBuffer *buffer, Error *error) {
    const Device *gpu = buffer->allocation->gpu;
    return gpu && gpu->lost
               ? FAIL(error, STATUS_FAILED,
                      "the buffer's contents were lost when the GPU was reset: create it again")
               : STATUS_OK;
}

// On a GPU, the caller has taken the stream.
static Status create_dense(CroftDevice *device, int64_t bytes, CroftBuffer **buffer, Error *error) {
    TRY(buffer_new(device, buffer, error));
    (*buffer)->pitch = pitch_dense(bytes);
    return spares_take(device, bytes, &(*buffer)->allocation, error);
}

static Status create(CroftDevice *device, Bytes contents, CroftBuffer **buffer, Error *error) {
    if (contents.size && !contents.data) {
        return FAIL(error, STATUS_INVALID, "a buffer's contents are NULL");
    }
    if (device_is_host(device)) {
        TRY(create_dense(device, (int64_t)contents.size, buffer, error));
        if (contents.size) {
            memcpy((*buffer)->allocation->memory->host, contents.data, contents.size);
        }
        return STATUS_OK;
    }
    SCOPED(TakenStream) stream = stream_take(device, 0);
    Device *gpu = NULL;
    TRY(stream_open(&stream, &gpu, error));
    TRY(create_dense(device, (int64_t)contents.size, buffer, error));
    DeviceBuffer *memory = (*buffer)->allocation->memory;
    TRY(contents.size ? gpu->methods->write(gpu, memory, contents, error) : STATUS_OK);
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
    return (size_t)(buffer->pitch.rows * buffer->pitch.row_bytes);
}

const void *croft_buffer_data(const CroftBuffer *buffer) {
    bool is_dense = buffer->allocation && !pitch_has_gaps(buffer->pitch);
    return is_dense ? buffer->allocation->memory->host : NULL;
}

// The contents from byte `start` on, as far as `end` or the next gap.
static DeviceView next_run(const CroftBuffer *buffer, int64_t start, int64_t end) {
    Pitch pitch = buffer->pitch;
    DeviceBuffer *memory = buffer->allocation->memory;
    if (!pitch_has_gaps(pitch)) {
        return (DeviceView){memory, start, end - start};
    }
    return (DeviceView){memory, start / pitch.row_bytes * pitch.pitch_bytes,
                        smaller(pitch.row_bytes, end - start)};
}

// Waits even after a failure, so that nothing stays queued.
static Status finish_after(Device *device, Status status, Error *error) {
    Error later;
    Status finished = device->methods->finish(device, status == STATUS_OK ? error : &later);
    return status == STATUS_OK ? finished : status;
}

Status buffer_copy_dense(const CroftBuffer *buffer, Device *device, CroftBuffer **copy,
                         Error *error) {
    int64_t bytes = (int64_t)croft_buffer_bytes(buffer);
    TRY(create_dense(buffer->device, bytes, copy, error));
    Status status = STATUS_OK;
    for (int64_t start = 0; start < bytes && status == STATUS_OK;) {
        DeviceView from = next_run(buffer, start, bytes);
        DeviceView to = {(*copy)->allocation->memory, start, from.length, true};
        status = device->methods->copy(device, &from, &to, error);
        start += from.length;
    }
    return finish_after(device, status, error);
}

// `gpu` is NULL for memory of the host.
static Status read_runs(const CroftBuffer *buffer, Device *gpu, uint8_t *contents, int64_t bytes,
                        Error *error) {
    for (int64_t start = 0; start < bytes;) {
        DeviceView run = next_run(buffer, start, bytes);
        if (gpu) {
            TRY(gpu->methods->read(gpu, &run, contents + start, error));
        } else {
            memcpy(contents + start, run.buffer->host + run.offset, (size_t)run.length);
        }
        start += run.length;
    }
    return STATUS_OK;
}

Status buffer_read(const CroftBuffer *buffer, void *contents, size_t bytes, Error *error) {
    if (!buffer || (bytes && !contents)) {
        return FAIL(error, STATUS_INVALID, "the buffer, or the memory to read it into, is NULL");
    }
    TRY(buffer_enter(buffer, false, error));
    SCOPED(EnteredBuffer) entered = buffer;
    if (bytes > croft_buffer_bytes(buffer)) {
        return FAIL(error, STATUS_INVALID, "cannot read %zu bytes of a buffer of %zu", bytes,
                    croft_buffer_bytes(buffer));
    }
    Device *gpu = buffer->allocation->gpu;
    if (!gpu || !bytes) {
        return read_runs(buffer, NULL, contents, (int64_t)bytes, error);
    }
    SCOPED(TakenStream) stream = stream_take(buffer->device, 0);
    TRY(buffer_check_kept(buffer, error));
    return finish_after(gpu, read_runs(buffer, gpu, contents, (int64_t)bytes, error), error);
}

CroftStatus croft_buffer_read(const CroftBuffer *buffer, void *contents, size_t bytes,
                              CroftError *error) {
    Error cause;
    return conclude(buffer_read(buffer, contents, bytes, &cause), &cause, error);
}

bool tensor_read_type(const CroftTensor *tensor, TensorType *type) {
    if ((unsigned)tensor->element > CROFT_C128 || (unsigned)tensor->rank > CROFT_MAX_RANK) {
        return false;
    }
    type->element = (ElementType)tensor->element;
    type->rank = tensor->rank;
    memcpy(type->dims, tensor->dims, sizeof tensor->dims);
    return true;
}

static Status truncate_tensor(CroftTensor *tensor, int axis, int64_t length, Error *error) {
    TensorType type;
    if (!tensor || !tensor->buffer || !tensor_read_type(tensor, &type)) {
        return FAIL(error, STATUS_INVALID, "only a valid tensor in a buffer can be truncated");
    }
    CroftBuffer *buffer = tensor->buffer;
    TRY(buffer_enter(buffer, true, error));
    SCOPED(EnteredBuffer) entered = buffer;
    if (axis < 0 || axis >= type.rank || length < 0 || length > type.dims[axis]) {
        return FAIL(error, STATUS_INVALID, "%s cannot be truncated to %" PRId64 " along axis %d",
                    tensor_type_text(&type).text, length, axis);
    }
    if (tensor_type_bytes(&type) != (int64_t)croft_buffer_bytes(buffer)) {
        return FAIL(error, STATUS_INVALID, "%s does not match the buffer's size of %zu bytes",
                    tensor_type_text(&type).text, croft_buffer_bytes(buffer));
    }
    int64_t spare = pitch_spare(buffer->pitch, &type, axis);
    if (spare < 0 && pitch_has_gaps(buffer->pitch)) {
        return FAIL(error, STATUS_INVALID, "the buffer has spare room along another axis than %d",
                    axis);
    }
    spare = larger(spare, 0) + type.dims[axis] - length;
    type.dims[axis] = tensor->dims[axis] = length;
    buffer->pitch = pitch_of(&type, axis, spare);
    return STATUS_OK;
}

CroftStatus croft_tensor_truncate(CroftTensor *tensor, int axis, int64_t length,
                                  CroftError *error) {
    Error cause;
    return conclude(truncate_tensor(tensor, axis, length, &cause), &cause, error);
}
