#include "runner/library/generate/kv_cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

// One row of one tensor.
typedef struct {
    const CroftBuffer *buffer;
    int row;
    int64_t capacity;
} Place;

// Copies that are queued on a stream, and waited for at the end.
typedef struct {
    TakenStream stream;
    Device *device;
} Mover;

typedef CroftBuffer *OwnedBuffer;

static void OwnedBuffer_release(OwnedBuffer *buffer) {
    croft_buffer_release(*buffer);
}

static Status mover_open(Mover *mover, Error *error) {
    Device *device = NULL;
    TRY(stream_open(&mover->stream, &device, error));
    mover->device = device;
    return STATUS_OK;
}

static void Mover_release(const Mover *mover) {
    if (mover->device) {
        Error reported_earlier;
        mover->device->methods->finish(mover->device, &reported_earlier);
    }
    TakenStream_release(&mover->stream);
}

static TensorType sized(TensorType type, int rows, int64_t length) {
    type.dims[0] = rows;
    type.dims[type.rank - 2] = length;
    return type;
}

static Status allocate(const Mover *mover, const TensorType *type, int rows, int64_t capacity,
                       CroftBuffer **buffer, Error *error) {
    TensorType whole = sized(*type, rows, capacity);
    TRY(buffer_new(mover->stream.device, buffer, error));
    return spares_take(mover->stream.device, tensor_type_bytes(&whole), &(*buffer)->allocation,
                       error);
}

static Status move(const Mover *mover, const TensorType *type, Place from, Place to, int64_t length,
                   Error *error) {
    TRY(buffer_check_kept(from.buffer, error));
    TRY(buffer_check_kept(to.buffer, error));
    TensorType one = sized(*type, 1, 1);
    Pitch position = pitch_of(&one, type->rank - 2, 0);
    int64_t heads = position.rows;
    int64_t bytes = position.row_bytes;
    for (int64_t head = 0; head < heads && length * bytes > 0; head++) {
        DeviceView source = {from.buffer->allocation->memory,
                             ((from.row * heads) + head) * from.capacity * bytes, length * bytes};
        DeviceView target = {to.buffer->allocation->memory,
                             ((to.row * heads) + head) * to.capacity * bytes, length * bytes, true};
        TRY(mover->device->methods->copy(mover->device, &source, &target, error));
    }
    return STATUS_OK;
}

static Place place_of(CacheRow row, int number) {
    return (Place){row.cache->buffers[number], row.row, row.cache->capacity};
}

static Status grow_tensor(KvCache *cache, int number, int rows, int64_t capacity,
                          const int64_t *lengths, Error *error) {
    const TensorType *type = &cache->types.items[number];
    SCOPED(Mover) mover = {stream_take(cache->device, ANY_STREAM)};
    TRY(mover_open(&mover, error));
    SCOPED(OwnedBuffer) other = NULL;
    TRY(allocate(&mover, type, rows, capacity, &other, error));
    for (int row = 0; row < cache->rows; row++) {
        TRY(move(&mover, type, place_of((CacheRow){cache, row}, number),
                 (Place){other, row, capacity}, lengths[row], error));
    }
    TRY(mover.device->methods->finish(mover.device, error));
    croft_buffer_release(cache->buffers[number]);
    cache->buffers[number] = other;
    other = NULL;
    // The old memory is of no more use, and kept as a spare it would double the cache.
    spares_keep(cache->device, 0);
    return STATUS_OK;
}

Status kv_cache_grow(KvCache *cache, int rows, int64_t capacity, const int64_t *lengths,
                     Error *error) {
    if (cache->rows == 0) {
        cache->buffers = (CroftBuffer **)calloc((size_t)cache->types.count, sizeof(CroftBuffer *));
    }
    if (!cache->buffers) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    for (int i = 0; i < cache->types.count; i++) {
        TRY(grow_tensor(cache, i, rows, capacity, lengths, error));
    }
    cache->rows = rows;
    cache->capacity = capacity;
    return STATUS_OK;
}

Status kv_cache_copy(CacheRow from, CacheRow to, Error *error) {
    SCOPED(Mover) mover = {stream_take(from.cache->device, ANY_STREAM)};
    TRY(mover_open(&mover, error));
    for (int i = 0; i < from.cache->types.count; i++) {
        TRY(move(&mover, &from.cache->types.items[i], place_of(from, i), place_of(to, i),
                 from.length, error));
    }
    return mover.device->methods->finish(mover.device, error);
}

Status kv_cache_swap(CacheRow first, CacheRow second, Error *error) {
    CacheRow shorter = first.length < second.length ? first : second;
    CacheRow longer = first.length < second.length ? second : first;
    SCOPED(Mover) mover = {stream_take(first.cache->device, ANY_STREAM)};
    TRY(mover_open(&mover, error));
    for (int i = 0; i < first.cache->types.count; i++) {
        const TensorType *type = &first.cache->types.items[i];
        SCOPED(OwnedBuffer) spare = NULL;
        TRY(allocate(&mover, type, 1, shorter.length, &spare, error));
        Place aside = {spare, 0, shorter.length};
        TRY(move(&mover, type, place_of(shorter, i), aside, shorter.length, error));
        TRY(move(&mover, type, place_of(longer, i), place_of(shorter, i), longer.length, error));
        TRY(move(&mover, type, aside, place_of(longer, i), shorter.length, error));
    }
    return mover.device->methods->finish(mover.device, error);
}

CroftTensor kv_cache_view(KvCache *cache, int number, int rows, int64_t length) {
    TensorType type = sized(cache->types.items[number], rows, length);
    CroftTensor view = {(CroftElement)type.element, type.rank, .buffer = cache->buffers[number]};
    memcpy(view.dims, type.dims, sizeof view.dims);
    view.buffer->pitch = pitch_of(&type, type.rank - 2, cache->capacity - length);
    return view;
}

void KvCache_release(KvCache *cache) {
    for (int i = 0; cache->buffers && i < cache->types.count; i++) {
        croft_buffer_release(cache->buffers[i]);
    }
    free((void *)cache->buffers);
    *cache = (KvCache){cache->device, cache->types};
}
