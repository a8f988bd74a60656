#include "runner/cache/salvage.h"

#include <stdlib.h>

#include "artifacts/chunk.h"
#include "base/integer.h"
#include "runner/cache/packing.h"

// A chunk, and where it belongs. It starts with its digest, to be sorted by.
typedef struct {
    Digest digest;
    Digest object;
    int64_t offset;
    bool staged;
} Place;

typedef struct {
    const Cache *cache;
    Device *device;
    const Interruption *interruption;
    Arena arena;
    LIST(Place) places; // sorted
    Error *error;
} Salvage;

static void Salvage_release(Salvage *salvage) {
    Arena_release(&salvage->arena);
}

// The first place that waits for the chunk; NULL if none does.
static Place *find_place(const Salvage *salvage, const Digest *chunk) {
    Place *first = salvage->places.items;
    Place *place =
        bsearch(chunk, first, (size_t)salvage->places.count, sizeof(Place), digest_compare);
    while (place && place > first && digest_equal(&place[-1].digest, chunk)) {
        place--;
    }
    return place && !place->staged ? place : NULL;
}

// A download itself takes chunks from the weights that are there in plain form.
static bool is_worth_unpacking(const Salvage *salvage, const ManifestWeight *weight) {
    bool wanted = false;
    FOR_EACH (chunk, weight->chunks) {
        wanted = wanted || find_place(salvage, chunk);
    }
    Digest key = manifest_weight_digest(weight);
    return wanted && !cache_has_tensor(salvage->cache, &key, weight->bytes);
}

static Status stage_chunks(const Salvage *salvage, const ManifestWeight *weight, Bytes raw) {
    const Place *end = salvage->places.items + salvage->places.count;
    for (int i = 0; i < weight->chunks.count; i++) {
        const Digest *digest = &weight->chunks.items[i];
        int64_t offset = (int64_t)i * CHUNK_BYTES;
        Bytes chunk = {raw.data + offset, (size_t)smaller(weight->bytes - offset, CHUNK_BYTES)};
        Place *place = find_place(salvage, digest);
        // A wrong chunk must not overwrite a right one that an earlier pull left.
        Digest found = place ? digest_of(chunk) : (Digest){0};
        for (; place && place < end && digest_equal(&place->digest, &found); place++) {
            TRY(cache_stage(salvage->cache, &place->object, place->offset, chunk, salvage->error));
            place->staged = true;
        }
    }
    return STATUS_OK;
}

// `device` is opened when it is first needed.
static Status salvage_function(const Salvage *salvage, PulledBuild *build,
                               const ManifestFunction *listed, OpenDevice *device) {
    PulledFunction function;
    Error ignored;
    if (pulled_read_function(salvage->cache, build, listed, &function, &ignored) != STATUS_OK) {
        return STATUS_OK;
    }
    const PlanBuffer *buffers = function.plan.buffers.items;
    const PackedForms *forms = packing_find_forms(&function, &build->arena);
    for (int32_t i = 0; i < function.plan.buffers.count; i++) {
        int32_t form = forms[i].whole;
        const ManifestWeight *weight =
            form < 0 ? NULL : manifest_weight(&build->manifest, buffers[i].name);
        if (!weight || !is_worth_unpacking(salvage, weight)) {
            continue;
        }
        TRY(interruption_check(salvage->interruption, salvage->error));
        SCOPED(MappedFile) packed = {0};
        SCOPED(Buffer) raw = {0};
        if (cache_map_tensor(salvage->cache, &function.keys[form], buffers[form].bytes, &packed,
                             &ignored) == STATUS_OK &&
            (*device || device_open_fitting(&build->target->demands, salvage->device, device,
                                            &ignored) == STATUS_OK) &&
            packing_undo(*device, &(PackedWeight){&function, weight, i, form, packed.bytes}, &raw,
                         &ignored) == STATUS_OK) {
            TRY(stage_chunks(salvage, weight, buffer_bytes(&raw)));
        }
    }
    return STATUS_OK;
}

static Status salvage_build(const Salvage *salvage, const Digest *manifest) {
    SCOPED(PulledBuild) build = {0};
    Error ignored;
    if (pulled_read_manifest(salvage->cache, manifest, &build, &ignored) != STATUS_OK) {
        return STATUS_OK;
    }
    bool worthwhile = false;
    FOR_EACH (weight, build.manifest.weights) {
        worthwhile = worthwhile || is_worth_unpacking(salvage, weight);
    }
    FOR_EACH (target, build.manifest.targets) {
        if (!worthwhile || !hold_exists(salvage->cache, manifest, target)) {
            continue;
        }
        SCOPED(OpenDevice) device = NULL;
        build.target = target;
        FOR_EACH (function, target->functions) {
            TRY(salvage_function(salvage, &build, function, &device));
        }
    }
    return STATUS_OK;
}

Status salvage_weights(const Cache *cache, Device *device, const WeightList *weights,
                       const Interruption *interruption, bool *whole, Error *error) {
    *whole = true;
    SCOPED(Salvage) salvage = {cache, device, interruption, .error = error};
    FOR_EACH (weight, *weights) {
        Digest object = manifest_weight_digest(*weight);
        for (int i = 0; i < (*weight)->chunks.count; i++) {
            PUSH(&salvage.arena, &salvage.places,
                 (Place){(*weight)->chunks.items[i], object, (int64_t)i * CHUNK_BYTES});
        }
    }
    if (!salvage.places.items) {
        return STATUS_OK;
    }
    qsort(salvage.places.items, (size_t)salvage.places.count, sizeof(Place), digest_compare);
    RecordFiles records = {0};
    TRY(record_list(cache, &salvage.arena, &records, error));
    DigestList manifests = record_manifests(&salvage.arena, &records);
    FOR_EACH (manifest, manifests) {
        TRY(salvage_build(&salvage, manifest));
    }
    FOR_EACH (place, salvage.places) {
        *whole &= place->staged;
    }
    return STATUS_OK;
}
