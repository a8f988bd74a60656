// What the coordinator does about a blob that is damaged or lost.
#pragma once

#include "coordinator/state.h"

// Deletes the blob from its database, so that it is uploaded or compiled again.
void repair_discard(Coordinator *coordinator, DatabasePool *pool, const Digest *digest);
// Appends a packed blob of either of the store's databases, and discards it if it is damaged. Both
// borrow a connection.
Status repair_read_blob(Coordinator *coordinator, DatabasePool *pool, const Digest *digest,
                        Buffer *packed, Error *error);
// If the missing blob is a plan or a variant of a ready build, and workers of its compiler are to
// be had, has it made again: the same job gives the same bytes.
Status repair_start(Coordinator *coordinator, Database *index, const Digest *digest,
                    bool *repairing, Error *error);
