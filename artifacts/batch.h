// Many blobs of one build in one reply, so that round trips do not count. A batch names them by
// their places in the manifest. Its name is therefore short, and the same for all devices that lack
// the same blobs, which lets a cache serve them.
//
//   name  = MANIFEST "." FIRST "." HEX{1..}
//   reply = (size:u32 packed){1..}             in order of number; little-endian
//
// Bit N of hex digit D, counting from the lowest, asks for blob FIRST + 4D + N.
//
// The source is blob 0. Then come, for each function of each target, its plan and its variants;
// then the chunks of each weight; and last the plans and variants of tuned targets.
#pragma once

#include "artifacts/manifest.h"

enum {
    BATCH_SPAN = 16384,   // the numbers of one batch differ by less than this
    BATCH_URL_LIMIT = 64, // blobs in a batch whose signed URLs are asked for
};

typedef struct {
    Digest digest;
    int number;
    int64_t chunk_bytes; // 0 for code, whose size the manifest does not give
} BatchBlob;

typedef struct {
    Digest manifest;
    LIST(BatchBlob) blobs; // in order of number
} Batch;

// All blobs of a signed manifest.
Status batch_of_manifest(Arena *arena, Bytes signed_manifest, Batch *all, Error *error);
// Those of `all` that are listed, each once.
Batch batch_choose(Arena *arena, const Batch *all, const DigestList *sorted);
// Takes what one request can name off the start of `rest`, until it has `bytes` of chunks.
Batch batch_take(Batch *rest, int64_t bytes);

// For a farm. The first gives the manifest of a name, and the second the blobs.
Status batch_read_manifest(const char *name, Digest *manifest, Error *error);
Status batch_read_name(Arena *arena, const char *name, const Batch *all, Batch *named,
                       Error *error);

// For a client: appends the route and the batch's name.
Status batch_append_path(const char *route, const Batch *batch, Buffer *path, Error *error);
