#include "runner/cache/install.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runner/cache/collect.h"
#include "runner/cache/packing.h"
#include "runner/cache/salvage.h"

// A weight, a file of the build, or a derived buffer that calls read.
typedef struct {
    CachedTensor cached; // first, to be sorted by its key
    MappedFile file;     // its data is NULL until it is here and right
    bool read_by_calls;
    bool damaged;
    bool wanted; // is to be fetched
    bool has_sum;
    bool kept;
} Tensor;

typedef struct {
    Installation *job;
    const Cache *cache; // stages objects in the job's folder
    PulledBuild *build;
    OpenDevice device;         // NULL until there is work for it
    PulledFunction *functions; // for each of the target's
    LIST(Tensor) tensors;      // sorted
    DigestList blobs;          // the manifest, and the code or the source
    DigestList claimed;
    WeightList wanted;
    bool was_held;
    bool lacks_claim;  // since the disk is full
    bool changed;      // some tensor was fetched or derived
    bool lacks_memory; // and not room on the disk
    Error *error;
} Install;

static void Install_release(Install *install) {
    OpenDevice_release(&install->device);
}

static int count_functions(const Install *install) {
    return install->build->target ? install->build->target->functions.count : 0;
}

static const Interruption *interruption_of(const Install *install) {
    return pull_source_interruption(install->job->source);
}

// NULL for a buffer that the cache does not keep.
static Tensor *tensor_of(const Install *install, const PulledFunction *function, int32_t number) {
    PlanBufferKind kind = function->plan.buffers.items[number].kind;
    bool listed = kind == PLAN_BUFFER_WEIGHT || kind == PLAN_BUFFER_DERIVED;
    return listed && install->tensors.items
               ? bsearch(&function->keys[number], install->tensors.items,
                         (size_t)install->tensors.count, sizeof(Tensor), digest_compare)
               : NULL;
}

// Claims all that is known so far, and every weight: which of them are needed is known only later.
static Status claim(Install *install) {
    PulledBuild *build = install->build;
    DigestList claimed = {0};
    FOR_EACH (blob, install->blobs) {
        PUSH(&build->arena, &claimed, *blob);
    }
    FOR_EACH (tensor, install->tensors) {
        PUSH(&build->arena, &claimed, tensor->cached.key);
    }
    FOR_EACH (weight, build->manifest.weights) {
        PUSH(&build->arena, &claimed, manifest_weight_digest(weight));
    }
    digest_list_sort(&claimed);
    install->claimed = claimed;
    Status status = staging_claim(install->job->staging, &claimed, install->error);
    install->lacks_claim |= status == STATUS_EXHAUSTED && !install->was_held;
    // A build that is here already has its hold, and pulling it again needs no room on the disk.
    return install->was_held || status == STATUS_EXHAUSTED ? STATUS_OK : status;
}

static Status require_source(const Install *install) {
    const PullSource *source = install->job->source;
    return source->client || source->bundle || source->artifact
               ? STATUS_OK
               : FAIL(install->error, STATUS_DAMAGED,
                      "it has damaged or missing files, and no farm is set to download them from: "
                      "set CROFT_FARM");
}

static Status fetch_code(Install *install) {
    Installation *job = install->job;
    PulledBuild *build = install->build;
    DigestList code = {0};
    if (!build->target) {
        PUSH(&build->arena, &code, build->manifest.source);
    }
    for (int i = 0; i < count_functions(install); i++) {
        const ManifestFunction *function = &build->target->functions.items[i];
        PUSH(&build->arena, &code, function->plan);
        FOR_EACH (variant, function->variants) {
            PUSH(&build->arena, &code, *variant);
        }
    }
    digest_list_sort(&code);
    PUSH(&build->arena, &install->blobs, build->digest);
    FOR_EACH (blob, code) {
        PUSH(&build->arena, &install->blobs, *blob);
    }
    TRY(claim(install));
    DigestList lacking = {0};
    FOR_EACH (blob, code) {
        if (!cache_has_blob(install->cache, blob)) {
            PUSH(&build->arena, &lacking, *blob);
        }
    }
    job->faults += lacking.count;
    TRY(lacking.count ? require_source(install) : STATUS_OK);
    Bytes *contents = NEW_ARRAY(&build->arena, Bytes, lacking.count);
    TRY(download_blobs(job->source, job->manifest, &lacking, &build->arena, contents,
                       &job->downloaded_bytes, install->error));
    build->fetched = lacking;
    build->fetched_contents = contents;
    return STATUS_OK;
}

static Status keep_code(const Install *install) {
    const PulledBuild *build = install->build;
    for (int i = 0; i < build->fetched.count; i++) {
        TRY(cache_stage(install->cache, &build->fetched.items[i], 0, build->fetched_contents[i],
                        install->error));
    }
    return cache_commit(install->cache, &build->fetched, install->error);
}

static void sort_tensors(Install *install) {
    if (!install->tensors.items) {
        return;
    }
    Tensor *tensors = install->tensors.items;
    qsort(tensors, (size_t)install->tensors.count, sizeof(Tensor), digest_compare);
    int kept = 0;
    FOR_EACH (tensor, install->tensors) {
        if (kept && digest_compare(tensor, &tensors[kept - 1]) == 0) {
            tensors[kept - 1].read_by_calls |= tensor->read_by_calls;
        } else {
            tensors[kept++] = *tensor;
        }
    }
    install->tensors.count = kept;
}

static Status list_tensors(Install *install) {
    PulledBuild *build = install->build;
    install->functions = NEW_ARRAY(&build->arena, PulledFunction, count_functions(install));
    for (int i = 0; i < count_functions(install); i++) {
        PulledFunction *function = &install->functions[i];
        TRY(pulled_read_function(install->cache, build, &build->target->functions.items[i],
                                 function, install->error));
        for (int32_t j = 0; j < function->plan.buffers.count; j++) {
            PlanBufferKind kind = function->plan.buffers.items[j].kind;
            if (kind == PLAN_BUFFER_WEIGHT || (kind == PLAN_BUFFER_DERIVED && function->used[j])) {
                PUSH(&build->arena, &install->tensors,
                     (Tensor){pulled_buffer_tensor(build, function, j),
                              .read_by_calls = function->used[j]});
            }
        }
    }
    FOR_EACH (weight, build->manifest.weights) {
        if (!build->target || manifest_file_name(weight->name)) {
            PUSH(&build->arena, &install->tensors,
                 (Tensor){pulled_weight_tensor(weight), .read_by_calls = true});
        }
    }
    sort_tensors(install);
    return claim(install);
}

static Status check_tensors(Install *install) {
    install->build->sums.distrusts_stamps |= install->job->verifies || !install->was_held;
    FOR_EACH (tensor, install->tensors) {
        TRY(interruption_check(interruption_of(install), install->error));
        Status status = pulled_load_tensor(install->cache, install->build, &tensor->cached,
                                           &tensor->file, install->error);
        if (status != STATUS_OK && status != STATUS_NOT_FOUND && status != STATUS_DAMAGED) {
            return status;
        }
        file_forget(&tensor->file, tensor->file.bytes);
        tensor->has_sum = tensor->file.bytes.data != NULL;
        tensor->damaged = status == STATUS_DAMAGED;
        bool lacking = tensor->damaged || (status == STATUS_NOT_FOUND && tensor->read_by_calls);
        tensor->wanted = lacking && tensor->cached.weight;
        install->job->faults += lacking;
    }
    return STATUS_OK;
}

static void fill_contents(const Install *install, PulledFunction *function) {
    for (int32_t i = 0; i < function->plan.buffers.count; i++) {
        const Tensor *tensor = tensor_of(install, function, i);
        if (tensor) {
            function->files[i] = tensor->file;
            function->contents[i] = tensor->file.bytes;
        }
    }
}

// Those that calls read or that were damaged, and those that a missing buffer is derived from.
static WeightList list_wanted_weights(const Install *install) {
    Arena *arena = &install->build->arena;
    for (int i = 0; i < count_functions(install); i++) {
        PulledFunction *function = &install->functions[i];
        fill_contents(install, function);
        const bool *lacking = pulled_find_lacking(function, arena);
        for (int32_t j = 0; j < function->plan.buffers.count; j++) {
            if (lacking[j] && function->plan.buffers.items[j].kind == PLAN_BUFFER_WEIGHT) {
                tensor_of(install, function, j)->wanted = true;
            }
        }
    }
    WeightList weights = {0};
    FOR_EACH (tensor, install->tensors) {
        if (tensor->wanted) {
            PUSH(arena, &weights, tensor->cached.weight);
        }
    }
    return weights;
}

static int64_t count_new_bytes(const Install *install) {
    const PulledBuild *build = install->build;
    int64_t bytes = 0;
    for (int i = 0; i < build->fetched.count; i++) {
        bytes += staging_room_for(install->job->staging, &build->fetched.items[i],
                                  (int64_t)build->fetched_contents[i].size);
    }
    FOR_EACH (tensor, install->tensors) {
        const CachedTensor *cached = &tensor->cached;
        // A damaged weight is mended where it lies, and a buffer with no sum is most likely right.
        bool in_place = cache_has_tensor(install->cache, &cached->key, cached->bytes) &&
                        (cached->weight || !tensor->damaged);
        if (!in_place && (tensor->wanted || (!cached->weight && !tensor->file.bytes.data))) {
            bytes += staging_room_for(install->job->staging, &cached->key, cached->bytes);
        }
    }
    return bytes;
}

// All at once, so that nothing is dropped for a build that turns out not to fit.
static Status make_room(const Install *install) {
    const Manifest *manifest = &install->build->manifest;
    int64_t bytes = count_new_bytes(install);
    if (install->was_held && bytes == 0) {
        return STATUS_OK;
    }
    bytes += (int64_t)install->job->manifest.size;
    return cache_make_room(install->cache, bytes, &install->claimed, install->error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(install->error, "not enough disk space for %s@%" PRId64,
                              manifest->name, manifest->build);
}

// Finds out what the build lacks, and makes room for it. It adds nothing to the cache but a claim.
static Status survey(Install *install) {
    install->blobs.count = install->tensors.count = 0;
    install->lacks_claim = false;
    TRY(fetch_code(install));
    TRY(list_tensors(install));
    TRY(check_tensors(install));
    install->wanted = list_wanted_weights(install);
    return make_room(install);
}

static Status take_arrival(Install *install, Tensor *tensor) {
    install->changed = true;
    return pulled_map_tensor(install->cache, install->build, &tensor->cached, &tensor->file,
                             install->error);
}

static Status fetch_weights(Install *install) {
    Installation *job = install->job;
    FOR_EACH (tensor, install->tensors) {
        if (tensor->wanted && tensor->damaged) {
            TRY(require_source(install));
            TRY(staging_take_back(job->staging, &tensor->cached.key, tensor->cached.bytes,
                                  install->error));
        }
    }
    bool whole = false;
    TRY(salvage_weights(install->cache, job->device, &install->wanted, interruption_of(install),
                        &whole, install->error));
    TRY(whole ? STATUS_OK : require_source(install));
    TRY(download_weights(install->cache, job->source, job->manifest, &install->wanted,
                         &job->downloaded_bytes, install->error));
    FOR_EACH (tensor, install->tensors) {
        TRY(tensor->wanted ? take_arrival(install, tensor) : STATUS_OK);
    }
    return STATUS_OK;
}

typedef struct {
    Install *install;
    const PulledFunction *function;
    DigestList staged;
    bool failed_to_write;
} Derivation;

static Status stage_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    Derivation *derivation = context;
    Install *install = derivation->install;
    Tensor *tensor = tensor_of(install, derivation->function, buffer);
    TRY(interruption_check(interruption_of(install), error));
    install->changed = true;
    if (tensor->file.bytes.data) {
        return STATUS_OK;
    }
    if (pulled_confirm_tensor(install->cache, install->build, &tensor->cached, contents,
                              &tensor->file)) {
        tensor->has_sum = true;
        return STATUS_OK;
    }
    PUSH(&install->build->arena, &derivation->staged, tensor->cached.key);
    Status status = cache_stage(install->cache, &tensor->cached.key, 0, contents, error);
    derivation->failed_to_write = status != STATUS_OK;
    return status;
}

static Status initialize(Install *install, PulledFunction *function) {
    fill_contents(install, function);
    if (!pulled_lacks_derived(function)) {
        return STATUS_OK;
    }
    if (!install->device) {
        TRY(device_open_fitting(&install->build->target->demands, install->job->device,
                                &install->device, install->error));
    }
    ProgramParts parts = pulled_program_parts(install->build, function, false);
    Derivation derivation = {install, function};
    Status status =
        program_derive(install->device, &parts, stage_derived, &derivation, install->error);
    install->lacks_memory = status != STATUS_OK && !derivation.failed_to_write;
    TRY(status);
    digest_list_sort(&derivation.staged);
    TRY(cache_commit(install->cache, &derivation.staged, install->error));
    for (int32_t i = 0; i < function->plan.buffers.count; i++) {
        Tensor *tensor = tensor_of(install, function, i);
        if (tensor && !tensor->file.bytes.data &&
            digest_list_has(&derivation.staged, &function->keys[i])) {
            TRY(take_arrival(install, tensor));
        }
    }
    return STATUS_OK;
}

static void drop_packed_weights(const Install *install, const PulledFunction *function) {
    const PackedForms *forms = packing_find_forms(function, &install->build->arena);
    for (int32_t i = 0; i < function->plan.buffers.count; i++) {
        Tensor *raw = forms[i].bytes ? tensor_of(install, function, i) : NULL;
        if (!raw || !raw->kept || raw->read_by_calls) {
            continue;
        }
        raw->kept = !packing_replaces_codes(raw->cached.weight, forms[i]);
        if (raw->kept && forms[i].whole >= 0) {
            const MappedFile *packed = &tensor_of(install, function, forms[i].whole)->file;
            raw->kept = !packing_holds(raw->cached.weight, raw->file.bytes, packed->bytes);
            file_forget(&raw->file, raw->file.bytes);
            file_forget(packed, packed->bytes);
        }
    }
}

// Lists the objects that the build holds, and gives each new tensor among them its sum.
static Status choose_held(Install *install, DigestList *held) {
    PulledBuild *build = install->build;
    FOR_EACH (tensor, install->tensors) {
        tensor->kept = tensor->file.bytes.data != NULL;
    }
    for (int i = 0; i < count_functions(install); i++) {
        drop_packed_weights(install, &install->functions[i]);
    }
    *held = install->blobs;
    FOR_EACH (tensor, install->tensors) {
        TRY(interruption_check(interruption_of(install), install->error));
        if (tensor->kept && !tensor->has_sum) {
            sums_add(&build->sums, &tensor->cached.key, &tensor->file);
            file_forget(&tensor->file, tensor->file.bytes);
        }
        if (tensor->kept) {
            PUSH(&build->arena, held, tensor->cached.key);
        }
    }
    digest_list_sort(held);
    return STATUS_OK;
}

static Status keep_manifest(const Install *install) {
    Digest *digest = &install->build->digest;
    if (cache_has_blob(install->cache, digest)) {
        return STATUS_OK;
    }
    install->job->faults++;
    TRY(cache_stage(install->cache, digest, 0, install->job->manifest, install->error));
    return cache_commit(install->cache, &(DigestList){digest, 1}, install->error);
}

// Whether it lists all that calls need. A sweep takes whatever a damaged one leaves out.
static bool has_whole_hold(const Install *install) {
    PulledBuild *build = install->build;
    DigestList held = hold_read(install->cache, &build->digest, build->target, &build->arena);
    bool whole = true;
    FOR_EACH (blob, install->blobs) {
        whole &= digest_list_has(&held, blob);
    }
    FOR_EACH (tensor, install->tensors) {
        whole &= !tensor->read_by_calls || digest_list_has(&held, &tensor->cached.key);
    }
    return whole;
}

static Status make_whole(Install *install, FileLock *lock) {
    PulledBuild *build = install->build;
    TRY(survey(install));
    // There is room for a claim now. Without one, a sweep may have taken what the survey found.
    TRY(install->lacks_claim ? survey(install) : STATUS_OK);
    if (install->lacks_claim) {
        return FAIL(install->error, STATUS_EXHAUSTED, "the disk of %s is full",
                    install->cache->folder);
    }
    TRY(keep_code(install));
    TRY(fetch_weights(install));
    for (int i = 0; i < count_functions(install); i++) {
        TRY(initialize(install, &install->functions[i]));
    }
    TRY(keep_manifest(install));
    DigestList held = {0};
    bool is_as_it_was = install->was_held && !install->changed && !install->job->verifies;
    TRY(is_as_it_was ? STATUS_OK : choose_held(install, &held));
    TRY(cache_lock(install->cache, lock, install->error));
    install->job->added_sums = build->sums.added;
    TRY(sums_save(&build->sums, install->cache, install->error));
    // A sweep may have taken the hold meanwhile, but none of the objects, which are claimed.
    if (is_as_it_was && has_whole_hold(install)) {
        return STATUS_OK;
    }
    TRY(is_as_it_was ? choose_held(install, &held) : STATUS_OK);
    return hold_write(install->cache, &build->digest, build->target, &held, install->error);
}

Status install_build(Installation *installation, FileLock *lock, Error *error) {
    PulledBuild *build = installation->build;
    SCOPED(Install) install = {installation, &installation->staging->cache, build, .error = error};
    install.was_held = hold_exists(install.cache, &build->digest, build->target);
    Status status = make_whole(&install, lock);
    if (status == STATUS_OK) {
        return status;
    }
    FileLock_release(lock);
    Error ignored;
    SCOPED(FileLock) tidying = {0};
    if (cache_lock(install.cache, &tidying, &ignored) != STATUS_OK) {
        return status;
    }
    if (status == STATUS_EXHAUSTED && !install.lacks_memory) {
        staging_end(installation->staging);
        cache_sweep(install.cache, &ignored);
    }
    sums_save(&build->sums, install.cache, &ignored);
    return status;
}
