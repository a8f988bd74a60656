// What the coordinator does about a blob that is damaged or lost.
#pragma once

#include "coordinator/state.h"

// Deletes the blob from its database, so that it is uploaded or compiled again.
void repair_discard(Coordinator *coordinator, Database *database, const Digest *digest);
// If the missing blob is a plan or a variant of a ready build, and workers of its compiler are to
// be had, has it made again: the same job gives the same bytes.
Status repair_start(Coordinator *coordinator, Database *index, const Digest *digest,
                    bool *repairing, Error *error);
