// Which builds a device has: a record for each reference that was pulled, and a hold on the objects
// of each build and target that is complete.
#pragma once

#include "artifacts/manifest.h"
#include "artifacts/reference.h"
#include "runner/cache/cache.h"

typedef struct {
    Digest manifest;
    Digest previous; // the manifest before it, kept so that a rollback downloads nothing
    Digest farm;     // of the URL that it came from
    int64_t build;
} Record;

#define RECORD_BUNDLE "a bundle"

// What records call the farm at `url`, which is NULL for the embedded one, or RECORD_BUNDLE.
Digest record_farm_name(const char *url);

// `kind` is "cpu", "vulkan" or "reference": each has records of its own. NAME@BUILD is also found
// under any other reference that stands for that build. STATUS_NOT_FOUND if there is none.
Status record_find(const Cache *cache, const Reference *reference, const char *kind, Record *record,
                   Error *error);
// Makes the reference stand for the manifest, in one step. It fills in `previous`. The
// caller holds the lock.
Status record_switch(const Cache *cache, const Reference *reference, const char *kind,
                     Record record, Error *error);

// The caller holds the lock.
void record_remove(const Cache *cache, const Reference *reference, const char *kind);

// NAME@BUILD is collected when it has gone unused for long. This notes a use, where the disk
// allows.
void record_note_use(const Cache *cache, const Reference *reference, const char *kind);

// `target` is NULL for the reference device.
bool hold_exists(const Cache *cache, const Digest *manifest, const ManifestTarget *target);
// Sorted. None if it cannot be read.
DigestList hold_read(const Cache *cache, const Digest *manifest, const ManifestTarget *target,
                     Arena *arena);
Status hold_write(const Cache *cache, const Digest *manifest, const ManifestTarget *target,
                  const DigestList *objects, Error *error);

typedef struct {
    const char *name; // in CACHE_RECORDS
    Record record;
    bool numbered;           // it is of NAME@BUILD
    double switched_seconds; // since 1970; for NAME@BUILD, about when it was last used
} RecordFile;

typedef LIST(RecordFile) RecordFiles;

// Leaves out those that are damaged.
Status record_list(const Cache *cache, Arena *arena, RecordFiles *files, Error *error);
// The same, and it lists those that are.
Status record_list_all(const Cache *cache, Arena *arena, RecordFiles *files, CacheNames *damaged,
                       Error *error);

typedef struct {
    char text[NAME_LIMIT_BYTES + 1];
} ModelName;

ModelName record_model(const RecordFile *file);
// The manifests that the records lead to, sorted.
DigestList record_manifests(Arena *arena, const RecordFiles *files);
