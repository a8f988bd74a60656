#include "runner/cache/verify.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "runner/cache/collect.h"
#include "runner/cache/install.h"

typedef struct {
    const Cache *cache;
    const PullSource *source;
    Arena *arena;
    CacheHealth *health;
} Verifier;

// `target` counts among the manifest's, and is negative for the reference device.
static Status repair(const Verifier *verifier, Bytes manifest, int target, const char *name,
                     Error *error) {
    SCOPED(PulledBuild) build = {0};
    SCOPED(Staging) staging = {0};
    SCOPED(FileLock) lock = {0};
    TRY(pulled_decode(manifest, &build, error));
    build.target = target < 0 ? NULL : &build.manifest.targets.items[target];
    TRY(staging_begin(verifier->cache, "verify", INFINITY,
                      pull_source_interruption(verifier->source), &staging, error));
    Installation installation = {&staging, verifier->source, NULL, &build, manifest, true};
    Status status = install_build(&installation, &lock, error);
    verifier->health->downloaded_bytes += installation.downloaded_bytes;
    TRY(status);
    staging_end(&staging);
    if (installation.faults || installation.added_sums) {
        PUSH(verifier->arena, &verifier->health->repaired,
             installation.faults ? name
                                 : arena_format(verifier->arena, "the checksums of %s", name));
    }
    return STATUS_OK;
}

static Status verify_targets(const Verifier *verifier, Bytes manifest, Error *error) {
    CacheHealth *health = verifier->health;
    SCOPED(PulledBuild) build = {0};
    TRY(pulled_decode(manifest, &build, error));
    for (int i = -1; i < build.manifest.targets.count; i++) {
        const ManifestTarget *target = i < 0 ? NULL : &build.manifest.targets.items[i];
        if (!hold_exists(verifier->cache, &build.digest, target)) {
            continue;
        }
        const char *name = arena_format(verifier->arena, "%s@%" PRId64 " for %s",
                                        build.manifest.name, build.manifest.build,
                                        target ? target_text(&target->target).text : "reference");
        health->builds++;
        if (repair(verifier, manifest, i, name, error) != STATUS_OK) {
            PUSH(verifier->arena, &health->problems,
                 arena_format(verifier->arena, "%s: %s", name, error->message));
        }
    }
    return STATUS_OK;
}

// The record has the digest of what was signed, so the farm's answer needs no other check.
static Status fetch_manifest(const Verifier *verifier, const RecordFile *file, Buffer *manifest,
                             Error *error) {
    if (!verifier->source->client) {
        return FAIL(error, STATUS_DAMAGED, "no farm is set to download it from: set CROFT_FARM");
    }
    const char *reference =
        arena_format(verifier->arena, "%s@%" PRId64, record_model(file).text, file->record.build);
    TRY(client_get_manifest(verifier->source->client, reference, NULL, NULL, manifest, error));
    Digest found = digest_of(buffer_bytes(manifest));
    return digest_equal(&found, &file->record.manifest)
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED,
                      "the farm has a different build with this number: pull the model again");
}

static Status verify_current(const Verifier *verifier, const RecordFile *file, Error *error) {
    SCOPED(Arena) arena = {0};
    SCOPED(Buffer) fetched = {0};
    Bytes manifest;
    if (cache_read_blob(verifier->cache, &file->record.manifest, &arena, &manifest, error) !=
        STATUS_OK) {
        if (fetch_manifest(verifier, file, &fetched, error) != STATUS_OK) {
            return error_prefix(error, "its manifest is damaged or missing");
        }
        manifest = buffer_bytes(&fetched);
    }
    int before = verifier->health->builds;
    TRY(verify_targets(verifier, manifest, error));
    return verifier->health->builds > before
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED, "its list of files is missing: pull the model again");
}

// Says whether the manifest is still to be verified, and takes it off the list.
static bool take_manifest(const DigestList *all, bool *taken, const Digest *manifest) {
    const Digest *found =
        bsearch(manifest, all->items, (size_t)all->count, sizeof(Digest), digest_compare);
    bool was_taken = taken[found - all->items];
    taken[found - all->items] = true;
    return !was_taken;
}

static void verify_records(const Verifier *verifier, const RecordFiles *records) {
    Arena *arena = verifier->arena;
    DigestList manifests = record_manifests(arena, records);
    bool *taken = NEW_ARRAY(arena, bool, manifests.count);
    Error error;
    FOR_EACH (file, *records) {
        if (take_manifest(&manifests, taken, &file->record.manifest) &&
            verify_current(verifier, file, &error) != STATUS_OK) {
            PUSH(arena, &verifier->health->problems,
                 arena_format(arena, "%s@%" PRId64 ": %s", record_model(file).text,
                              file->record.build, error.message));
        }
    }
    // A build that was replaced may have been collected. Without its manifest it cannot be opened.
    FOR_EACH (file, *records) {
        SCOPED(Arena) scratch = {0};
        Bytes manifest;
        if (take_manifest(&manifests, taken, &file->record.previous) &&
            cache_read_blob(verifier->cache, &file->record.previous, &scratch, &manifest, &error) ==
                STATUS_OK) {
            verify_targets(verifier, manifest, &error);
        }
    }
}

// Nothing says which reference such a record was of, so only a pull can bring it back.
static Status remove_damaged_records(const Verifier *verifier, RecordFiles *records, Error *error) {
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(verifier->cache, &lock, error));
    CacheNames damaged = {0};
    TRY(record_list_all(verifier->cache, verifier->arena, records, &damaged, error));
    FOR_EACH (name, damaged) {
        unlink(cache_path(verifier->cache, CACHE_RECORDS, *name).text);
        PUSH(verifier->arena, &verifier->health->problems,
             arena_format(verifier->arena, "%s: a record was damaged: pull the model again",
                          record_model(&(RecordFile){*name}).text));
    }
    return STATUS_OK;
}

Status cache_verify(const Cache *cache, const PullSource *source, Arena *arena, CacheHealth *health,
                    Error *error) {
    if (!file_exists(cache_path(cache, CACHE_RECORDS, "").text)) {
        return STATUS_OK;
    }
    Verifier verifier = {cache, source, arena, health};
    RecordFiles records = {0};
    TRY(remove_damaged_records(&verifier, &records, error));
    verify_records(&verifier, &records);
    if (health->problems.count) {
        return STATUS_OK; // what a damaged hold leaves out may still be wanted
    }
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(cache, &lock, error));
    return cache_sweep(cache, error);
}
