// Opening what a device has pulled, or a bundle. It needs no farm, and no disk that it can write.
#pragma once

#include "artifacts/manifest.h"
#include "runner/cache/bundle.h"
#include "runner/cache/record.h"
#include "runner/cache/sums.h"
#include "runner/program.h"

typedef struct BuildRequest BuildRequest;

// Stands in for sample_try_build, and is also called where a pull would try nothing: for a
// reference's first build, and for one of the embedded farm.
typedef struct {
    Status (*run)(void *context, const BuildRequest *request, const Digest *manifest, Error *error);
    void *context;
} BuildTrial;

// A build, as one device wants it.
struct BuildRequest {
    Cache cache;
    Reference reference;
    Device *device;       // NULL for the reference device, which needs the source and no variants
    const Target *forced; // NULL to take the best target that fits
    Interruption interruption; // of loading; that of a pull is its farm's
    bool has_fallback;         // the caller can run an older build, so a pull does not wait long
    bool for_others;           // see Question
    BuildTrial trial;          // {0} for the usual one
};

// Start it as {0}.
typedef struct {
    Arena arena;
    Digest digest; // of the manifest
    Digest farm;   // see record_farm_name
    Manifest manifest;
    const ManifestTarget *target; // NULL for the reference device
    Bundle *bundle;               // where its blobs are; NULL if they are in the cache
    // The code that a pull has fetched, which it reads before it knows whether the disk has room.
    DigestList fetched; // sorted
    Bytes *fetched_contents;
    LIST(MappedFile) files;
    Sums sums;
} PulledBuild;

// The `kind` of the request's records.
const char *build_request_kind(const BuildRequest *request);
// Sets the build's digest and manifest, which keeps only the targets that its bundle has, if any.
Status pulled_decode(Bytes manifest, PulledBuild *build, Error *error);
// Sets build->target to the best that fits, as tuned for the device's hardware if it was; with
// `held_only`, among those that have been pulled. If none fits, the message says what the device
// lacks and what --target would do.
Status pulled_choose_target(const BuildRequest *request, bool held_only, PulledBuild *build,
                            Error *error);
// Sets the build's digest and manifest, from the cache.
Status pulled_read_manifest(const Cache *cache, const Digest *digest, PulledBuild *build,
                            Error *error);
// STATUS_NOT_FOUND if it has not been pulled for this device.
Status pulled_open(const BuildRequest *request, PulledBuild *build, Error *error);
// Whether the build has no better target for the device than the one that was pulled.
bool pulled_is_best(const BuildRequest *request, const PulledBuild *build);
// Whether the reference has moved on to another build since this one was opened.
bool pulled_is_replaced(const BuildRequest *request, const PulledBuild *build);
// Reads a plan, a variant or the source, and checks its digest.
Status pulled_read_blob(const Cache *cache, PulledBuild *build, const Digest *digest, Bytes *blob,
                        Error *error);
// Leaves word in the cache of what loading has checked, and that the build is in use.
void pulled_note_use(const BuildRequest *request, PulledBuild *build);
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
    MappedFile *files; // where the contents lie; the build owns them
    bool is_copied;    // to a GPU, so that calls read none of the contents
} PulledFunction;

// The function called `wanted`; if that is NULL, `main` or the only one.
Status pulled_find_function(const PulledBuild *build, const char *wanted,
                            const ManifestFunction **function, Error *error);
// Reads the plan and the variants, and checks their digests. It leaves the contents empty.
Status pulled_read_function(const Cache *cache, PulledBuild *build, const ManifestFunction *listed,
                            PulledFunction *function, Error *error);

// A weight or a derived buffer, as the cache knows it.
typedef struct {
    Digest key;
    int64_t bytes;
    const ManifestWeight *weight; // NULL for a derived buffer
    bool looked_up;
} CachedTensor;

CachedTensor pulled_weight_tensor(const ManifestWeight *weight);
CachedTensor pulled_buffer_tensor(const PulledBuild *build, const PulledFunction *function,
                                  int32_t number);
// Each of these three gives a file that the build owns, or {0}. This one checks only its size.
Status pulled_map_tensor(const Cache *cache, PulledBuild *build, const CachedTensor *tensor,
                         MappedFile *file, Error *error);
// STATUS_DAMAGED unless it is right. A derived buffer that has no sum, as in a cache of 0.1.0,
// cannot be checked, and gives {0}.
Status pulled_load_tensor(const Cache *cache, PulledBuild *build, const CachedTensor *tensor,
                          MappedFile *file, Error *error);
// Whether the cache has it with these contents. It then has a sum too.
bool pulled_confirm_tensor(const Cache *cache, PulledBuild *build, const CachedTensor *tensor,
                           Bytes contents, MappedFile *file);

Status pulled_load_weight(const Cache *cache, PulledBuild *build, const ManifestWeight *weight,
                          Bytes *contents, Error *error);
// Fills in the contents of one of the plan's weights, or of a derived buffer that the cache has.
Status pulled_load_buffer(const Cache *cache, PulledBuild *build, PulledFunction *function,
                          int32_t number, Error *error);
// Whether calls read a derived buffer that has no contents yet.
bool pulled_lacks_derived(const PulledFunction *function);
// For each buffer, whether it has no contents and is such a one, or goes into making one.
bool *pulled_find_lacking(const PulledFunction *function, Arena *arena);
// Finds and reads a function, with all that it has for its program. pulled_derive follows.
Status pulled_load_function(const BuildRequest *request, PulledBuild *build, const char *wanted,
                            PulledFunction *function, Error *error);
// Whether pulled_derive has work for the request's device. A bundle holds no derived buffers, which
// a CPU's programs can share. On a GPU, its program works them out.
bool pulled_derives(const BuildRequest *request, const PulledBuild *build,
                    const PulledFunction *function);
Status pulled_derive(const BuildRequest *request, PulledBuild *build, PulledFunction *function,
                     Error *error);
// For any number of programs of a loaded function, or for the one of a bundle on a GPU.
ProgramParts pulled_program_parts(const PulledBuild *build, PulledFunction *function,
                                  bool copies_weights);
