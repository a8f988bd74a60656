// The packed form of a blob, in which it is stored and sent. Numbers compress best when byte N of
// every element is compressed apart from the others, so a blob has one plane for each such byte.
//
//   packed = format:u8 planes:u8 size:u32 block{1..}      (little-endian)
//   block  = zstd-frame{planes}
//
// With one plane there is one block. With more, a block holds 131072 elements, or all the rest.
#pragma once

#include "base/digest.h"

enum {
    CHUNK_BYTES = 4 << 20,       // a weight is cut into chunks of this size, and a last one
    BLOB_LIMIT_BYTES = 64 << 20, // the most that any blob holds
    PACKED_LIMIT_BYTES = BLOB_LIMIT_BYTES + (BLOB_LIMIT_BYTES / 64),
};

// Appends the packed form. `element_bytes` is 1 for anything but a tensor.
Status chunk_pack(Bytes plain, int element_bytes, Buffer *packed, Error *error);
// The size that the blob claims. STATUS_DAMAGED if it has no header, or claims more than the limit.
Status chunk_plain_size(Bytes packed, size_t *size, Error *error);
// Appends the plain bytes. STATUS_DAMAGED, with nothing appended, unless they have this digest.
Status chunk_unpack(Bytes packed, const Digest *digest, Buffer *plain, Error *error);
