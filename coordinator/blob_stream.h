// Streams blobs to a client, reading them from the store a segment at a time.
#pragma once

#include "artifacts/batch.h"
#include "coordinator/request.h"

// Each replies to the request. If a blob is missing or damaged, it has it made again where it can,
// and fails with what a device should do.
Status reply_with_blob(Request *request, const Digest *digest, Error *error);
Status reply_with_batch(Request *request, const Batch *batch, Error *error);
