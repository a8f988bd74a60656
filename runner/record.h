// Which builds a device has: a record for each reference that was pulled, and a hold on the objects
// of each build and target that is complete. What no record leads to is swept away.
#pragma once

#include "artifacts/reference.h"
#include "artifacts/target.h"
#include "runner/cache.h"

typedef struct {
    Digest manifest;
    Digest previous; // the manifest before it, kept so that a rollback downloads nothing
    Digest farm;     // of the URL that it came from
    int64_t build;
} Record;

// `kind` is "cpu", "vulkan" or "reference": each has records of its own. NAME@BUILD is also found
// under any other reference that stands for that build. STATUS_NOT_FOUND if there is none.
Status record_find(const Cache *cache, const Reference *reference, const char *kind, Record *record,
                   Error *error);
// Makes the reference stand for the manifest, in one step, and sweeps. It fills in `previous`. The
// caller holds the lock.
Status record_switch(const Cache *cache, const Reference *reference, const char *kind,
                     Record record, Error *error);

// `target` is NULL for the reference device.
bool hold_exists(const Cache *cache, const Digest *manifest, const Target *target);
Status hold_write(const Cache *cache, const Digest *manifest, const Target *target,
                  const DigestList *objects, Error *error);
// Adds the manifests that records lead to, and sorts the list.
Status record_list_manifests(const Cache *cache, Arena *arena, DigestList *manifests, Error *error);
