#include "artifacts/chunk.h"

#include <string.h>
#include <zstd.h>

enum {
    FORMAT = 1,
    HEADER_BYTES = 6,
    BLOCK_ELEMENTS = 1 << 17,
    MAX_PLANES = 8,
    LANES = 16,
};

typedef uint8_t Lanes __attribute__((vector_size(LANES)));

// Interleaves the first half of the vectors' bytes with the second, which rotates the bits of each
// byte's position left by one. Splitting and joining planes are both such rotations.
static inline __attribute__((always_inline)) void shuffle(Lanes *vectors, size_t count) {
    Lanes mixed[MAX_PLANES];
#pragma GCC unroll 4
    for (size_t i = 0; i < count / 2; i++) {
        Lanes a = vectors[i];
        Lanes b = vectors[i + (count / 2)];
        mixed[2 * i] =
            __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        mixed[(2 * i) + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                                     29, 14, 30, 15, 31);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        vectors[i] = mixed[i];
    }
}

// Where a plane's byte of an element is: in a block of planes, or among whole elements.
static inline size_t place(bool planar, size_t planes, size_t count, size_t plane, size_t element) {
    return planar ? (plane * count) + element : (element * planes) + plane;
}

static inline __attribute__((always_inline)) void
transpose_fixed(const uint8_t *from, uint8_t *to, size_t count, size_t planes, bool split) {
    int rounds = __builtin_ctzl(split ? LANES : planes);
    size_t element = 0;
    for (; element + LANES <= count; element += LANES) {
        Lanes vectors[MAX_PLANES];
#pragma GCC unroll 8
        for (size_t i = 0; i < planes; i++) {
            memcpy(&vectors[i], from + place(!split, planes, count, split ? i * LANES : i, element),
                   LANES);
        }
#pragma GCC unroll 4
        for (int round = 0; round < rounds; round++) {
            shuffle(vectors, planes);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < planes; i++) {
            memcpy(to + place(split, planes, count, split ? i : i * LANES, element), &vectors[i],
                   LANES);
        }
    }
    for (; element < count; element++) {
        for (size_t i = 0; i < planes; i++) {
            to[place(split, planes, count, i, element)] =
                from[place(!split, planes, count, i, element)];
        }
    }
}

// Splits `count` elements into planes, or joins them. The loops need constant bounds to be fast.
static inline __attribute__((always_inline)) void
transpose(const uint8_t *from, uint8_t *to, size_t count, size_t planes, bool split) {
    if (planes == 2) {
        transpose_fixed(from, to, count, 2, split);
    } else if (planes == 4) {
        transpose_fixed(from, to, count, 4, split);
    } else {
        transpose_fixed(from, to, count, MAX_PLANES, split);
    }
}

static bool planes_fit(size_t planes, size_t size) {
    return (planes == 1 || planes == 2 || planes == 4 || planes == MAX_PLANES) &&
           size % planes == 0 && (size > 0 || planes == 1);
}

static size_t block_elements(size_t bytes_left, size_t planes) {
    return bytes_left / planes < BLOCK_ELEMENTS ? bytes_left / planes : BLOCK_ELEMENTS;
}

typedef ZSTD_CCtx *Compressor;
typedef ZSTD_DCtx *Decompressor;

static void Compressor_release(Compressor *compressor) {
    ZSTD_freeCCtx(*compressor);
}

static void Decompressor_release(Decompressor *decompressor) {
    ZSTD_freeDCtx(*decompressor);
}

static void append_frame(Compressor compressor, Bytes plain, Buffer *packed) {
    size_t room = ZSTD_compressBound(plain.size);
    uint8_t *frame = buffer_extend(packed, room);
    size_t size = frame ? ZSTD_compress2(compressor, frame, room, plain.data, plain.size) : 0;
    if (!frame || ZSTD_isError(size)) {
        packed->failed = true;
        return;
    }
    packed->size -= room - size;
    packed->data[packed->size] = 0;
}

Status chunk_pack(Bytes plain, int element_bytes, Buffer *packed, Error *error) {
    if (plain.size > BLOB_LIMIT_BYTES) {
        return FAIL(error, STATUS_TOO_LARGE,
                    "the model's graph or code takes %zu bytes, and the limit is %d MiB",
                    plain.size, BLOB_LIMIT_BYTES >> 20);
    }
    size_t planes = element_bytes > MAX_PLANES ? MAX_PLANES : (size_t)element_bytes;
    planes = planes_fit(planes, plain.size) ? planes : 1;
    uint8_t header[HEADER_BYTES] = {FORMAT, (uint8_t)planes};
    memcpy(header + 2, &(uint32_t){(uint32_t)plain.size}, sizeof(uint32_t));
    buffer_append(packed, header, sizeof header);

    SCOPED(Compressor) compressor = ZSTD_createCCtx();
    SCOPED(Buffer) block = {0};
    if (!compressor || !buffer_extend(&block, block_elements(plain.size, planes) * planes)) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_compressionLevel, 1);
    if (planes == 1) {
        append_frame(compressor, plain, packed);
        return buffer_status(packed, error);
    }
    // Weights hardly repeat: the gain is in the entropy coder, so spend little on matches.
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_minMatch, 7);
    ZSTD_CCtx_setParameter(compressor, ZSTD_c_hashLog, 6);
    for (size_t done = 0; done < plain.size;) {
        size_t count = block_elements(plain.size - done, planes);
        transpose(plain.data + done, block.data, count, planes, true);
        for (size_t plane = 0; plane < planes; plane++) {
            append_frame(compressor, (Bytes){block.data + (plane * count), count}, packed);
        }
        done += count * planes;
    }
    return buffer_status(packed, error);
}

Status chunk_plain_size(Bytes packed, size_t *size, Error *error) {
    uint32_t claimed = UINT32_MAX;
    if (packed.size >= HEADER_BYTES && packed.data[0] == FORMAT) {
        memcpy(&claimed, packed.data + 2, sizeof claimed);
    }
    if (claimed > BLOB_LIMIT_BYTES || !planes_fit(packed.data[1], claimed)) {
        return FAIL(error, STATUS_DAMAGED, "a blob is damaged: its header is invalid");
    }
    *size = claimed;
    return STATUS_OK;
}

// Takes one frame off `frames`. It must fill `to` exactly.
static bool take_frame(Decompressor decompressor, Bytes *frames, uint8_t *to, size_t capacity) {
    size_t frame_bytes = ZSTD_findFrameCompressedSize(frames->data, frames->size);
    if (ZSTD_isError(frame_bytes) ||
        ZSTD_decompressDCtx(decompressor, to, capacity, frames->data, frame_bytes) != capacity) {
        return false;
    }
    *frames = (Bytes){frames->data + frame_bytes, frames->size - frame_bytes};
    return true;
}

static bool take_blocks(Decompressor decompressor, Bytes *frames, size_t planes, uint8_t *block,
                        uint8_t *to, size_t size) {
    if (planes == 1) {
        return take_frame(decompressor, frames, to, size);
    }
    for (size_t done = 0; done < size;) {
        size_t count = block_elements(size - done, planes);
        for (size_t plane = 0; plane < planes; plane++) {
            if (!take_frame(decompressor, frames, block + (plane * count), count)) {
                return false;
            }
        }
        transpose(block, to + done, count, planes, false);
        done += count * planes;
    }
    return true;
}

Status chunk_unpack(Bytes packed, const Digest *digest, Buffer *plain, Error *error) {
    size_t size = 0;
    TRY(chunk_plain_size(packed, &size, error));
    size_t planes = packed.data[1];
    SCOPED(Decompressor) decompressor = ZSTD_createDCtx();
    SCOPED(Buffer) block = {0};
    uint8_t *added = buffer_extend(plain, size);
    if (!added || !decompressor || !buffer_extend(&block, block_elements(size, planes) * planes)) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    Bytes frames = {packed.data + HEADER_BYTES, packed.size - HEADER_BYTES};
    if (take_blocks(decompressor, &frames, planes, block.data, added, size) && frames.size == 0) {
        Digest found = digest_of((Bytes){added, size});
        if (digest_equal(&found, digest)) {
            return STATUS_OK;
        }
    }
    plain->size -= size;
    plain->data[plain->size] = 0;
    return FAIL(error, STATUS_DAMAGED, "the blob %s is damaged", digest_text(digest).text);
}
