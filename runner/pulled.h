// Opening what a device has pulled. It needs no farm and writes nothing.
#pragma once

#include "artifacts/manifest.h"
#include "runner/program.h"
#include "runner/record.h"

// A build, as one device wants it.
typedef struct {
    Cache cache;
    Reference reference;
    Device *device;       // NULL for the reference device, which needs the source and no variants
    const Target *forced; // NULL to take the best target that fits
} BuildRequest;

// Start it as {0}.
typedef struct {
    Arena arena;
    Digest digest; // of the manifest
    Digest farm;   // see pull_farm_name
    Manifest manifest;
    const ManifestTarget *target; // NULL for the reference device
    LIST(MappedFile) files;
} PulledBuild;

// The `kind` of the request's records.
const char *build_request_kind(const BuildRequest *request);
// Sets build->target to the best that fits; with `held_only`, among those that have been pulled.
// If none fits, the message says what the device lacks and what --target would do.
Status pulled_choose_target(const BuildRequest *request, bool held_only, PulledBuild *build,
                            Error *error);
// STATUS_NOT_FOUND if it has not been pulled for this device.
Status pulled_open(const BuildRequest *request, PulledBuild *build, Error *error);
// Whether the build has no better target for the device than the one that was pulled.
bool pulled_is_best(const BuildRequest *request, const PulledBuild *build);
void PulledBuild_release(PulledBuild *build);

// All of these live as long as the build.
typedef struct {
    Plan plan; // its lines are those of the submitted file
    Bytes *variants;
    // For each of plan.buffers. A weight's key names its contents; a derived buffer's names its
    // initializer's variant, scalars and inputs.
    Digest *keys;
    bool *used; // by the steps
    Bytes *contents;
} PulledFunction;

// The function called `wanted`; if that is NULL, `main` or the only one.
Status pulled_find_function(const PulledBuild *build, const char *wanted,
                            const ManifestFunction **function, Error *error);
// Reads the plan and the variants, and checks their digests. It leaves the contents empty.
Status pulled_read_function(const Cache *cache, PulledBuild *build, const ManifestFunction *listed,
                            PulledFunction *function, Error *error);
// Maps a weight or a derived buffer.
Status pulled_map_tensor(const Cache *cache, PulledBuild *build, const Digest *key, int64_t bytes,
                         Bytes *contents, Error *error);
// Maps all that the function's steps read, so that no initializer needs to run.
Status pulled_map_contents(const Cache *cache, PulledBuild *build, PulledFunction *function,
                           Error *error);
// Serves as ProgramParts.spent, with a PulledBuild as the owner.
void pulled_forget(void *build, Bytes contents);
