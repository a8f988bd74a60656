#include "runner/pull.h"

#include <inttypes.h>
#include <string.h>

#include "runner/collect.h"
#include "runner/trust.h"

typedef struct {
    const BuildRequest *request;
    const PullSource *source;
    Buffer manifest; // as it was signed
    PulledBuild build;
    DigestList held; // all objects of the build and target
    int64_t downloaded_bytes;
    Error *error;
} Pull;

static void Pull_release(Pull *pull) {
    Buffer_release(&pull->manifest);
    PulledBuild_release(&pull->build);
}

Digest pull_farm_name(const char *url) {
    Bytes text = bytes_of_text(url ? url : "");
    text.size -= text.size && text.data[text.size - 1] == '/';
    return digest_of(text);
}

static Status fetch_manifest(Client *client, const Reference *reference, const Digest *unless,
                             Buffer *manifest, Error *error) {
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "%s%s%s", reference->name, reference->tag[0] ? ":" : "", reference->tag);
    if (reference->build) {
        buffer_format(&text, "@%" PRId64, reference->build);
    }
    return client_get_manifest(client, buffer_text(&text), unless, manifest, error);
}

Status pull_fetch_manifest(Client *client, const Reference *reference, Buffer *manifest,
                           Error *error) {
    return fetch_manifest(client, reference, NULL, manifest, error);
}

Status pull_poll_manifest(Client *client, const Reference *reference, Digest *manifest,
                          Error *error) {
    SCOPED(Buffer) other = {0};
    TRY(fetch_manifest(client, reference, manifest, &other, error));
    *manifest = other.size ? digest_of(buffer_bytes(&other)) : *manifest;
    return STATUS_OK;
}

Status pull_manifest(const BuildRequest *request, const PullSource *source, Buffer *manifest,
                     PulledBuild *build, Error *error) {
    const Reference *reference = &request->reference;
    if (source->bundle) {
        TRY(bundle_read_manifest(source->bundle, manifest, error));
        TRY(trust_bundle_manifest(&request->cache, buffer_bytes(manifest),
                                  bundle_path(source->bundle), error));
    } else {
        TRY(pull_fetch_manifest(source->client, reference, manifest, error));
        TRY(trust_farm_manifest(&request->cache, buffer_bytes(manifest), source->url, error));
    }
    TRY(pulled_decode(buffer_bytes(manifest), build, error));
    if (strcmp(build->manifest.name, reference->name) != 0 ||
        (reference->build && reference->build != build->manifest.build)) {
        return FAIL(error, STATUS_DAMAGED,
                    "the farm sent %s@%" PRId64 ", which is not the build that was asked for",
                    build->manifest.name, build->manifest.build);
    }
    return STATUS_OK;
}

// The build borrows the bundle only to choose among its targets: all else is read from the cache.
static Status choose_build(Pull *pull) {
    PulledBuild *build = &pull->build;
    build->bundle = pull->source->bundle;
    Status status = pull_manifest(pull->request, pull->source, &pull->manifest, build, pull->error);
    if (status == STATUS_OK) {
        status = pulled_choose_target(pull->request, false, build, pull->error);
    }
    build->bundle = NULL;
    return status;
}

static const Target *chosen_target(const Pull *pull) {
    return pull->build.target ? &pull->build.target->target : NULL;
}

static Status fetch_blobs(Pull *pull) {
    PulledBuild *build = &pull->build;
    if (!build->target) {
        PUSH(&build->arena, &pull->held, build->manifest.source);
    }
    for (int i = 0; build->target && i < build->target->functions.count; i++) {
        const ManifestFunction *function = &build->target->functions.items[i];
        PUSH(&build->arena, &pull->held, function->plan);
        FOR_EACH (variant, function->variants) {
            PUSH(&build->arena, &pull->held, *variant);
        }
    }
    return download_blobs(&pull->request->cache, pull->source, &pull->held, &pull->downloaded_bytes,
                          pull->error);
}

// Those of the function; all of them if that is NULL.
static Status fetch_weights(Pull *pull, const PulledFunction *function) {
    PulledBuild *build = &pull->build;
    WeightList weights = {0};
    for (int i = 0; function && i < function->plan.buffers.count; i++) {
        const PlanBuffer *buffer = &function->plan.buffers.items[i];
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            PUSH(&build->arena, &weights, manifest_weight(&build->manifest, buffer->name));
        }
    }
    for (int i = 0; !function && i < build->manifest.weights.count; i++) {
        PUSH(&build->arena, &weights, &build->manifest.weights.items[i]);
    }
    FOR_EACH (weight, weights) {
        PUSH(&build->arena, &pull->held, manifest_weight_digest(*weight));
    }
    return download_weights(&pull->request->cache, pull->source, &weights, &pull->downloaded_bytes,
                            pull->error);
}

typedef struct {
    Pull *pull;
    const PulledFunction *function;
    DigestList staged;
} Derivation;

static Status stage_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    Derivation *derivation = context;
    const Digest *key = &derivation->function->keys[buffer];
    PUSH(&derivation->pull->build.arena, &derivation->staged, *key);
    return cache_stage(&derivation->pull->request->cache, key, 0, contents, error);
}

static Status initialize(Pull *pull, PulledFunction *function) {
    const Cache *cache = &pull->request->cache;
    for (int i = 0; i < function->plan.buffers.count; i++) {
        const PlanBuffer *buffer = &function->plan.buffers.items[i];
        const Digest *key = &function->keys[i];
        bool kept = buffer->kind == PLAN_BUFFER_DERIVED && function->used[i];
        if (kept) {
            PUSH(&pull->build.arena, &pull->held, *key);
        }
        if (buffer->kind == PLAN_BUFFER_WEIGHT ||
            (kept && cache_has_tensor(cache, key, buffer->bytes))) {
            TRY(pulled_load_buffer(cache, &pull->build, function, i, pull->error));
        }
    }
    ProgramParts parts = pulled_program_parts(&pull->build, function, false);
    Derivation derivation = {pull, function};
    TRY(program_derive(pull->request->device, &parts, stage_derived, &derivation, pull->error));
    digest_list_sort(&derivation.staged);
    return cache_commit(cache, &derivation.staged, pull->error);
}

static Status fetch_build(Pull *pull) {
    const Cache *cache = &pull->request->cache;
    PulledBuild *build = &pull->build;
    TRY(fetch_blobs(pull));
    if (!build->target) {
        return fetch_weights(pull, NULL);
    }
    FOR_EACH (listed, build->target->functions) {
        PulledFunction function;
        TRY(pulled_read_function(cache, build, listed, &function, pull->error));
        TRY(fetch_weights(pull, &function));
        TRY(initialize(pull, &function));
    }
    return STATUS_OK;
}

static Status switch_to_build(Pull *pull) {
    const BuildRequest *request = pull->request;
    const Cache *cache = &request->cache;
    PulledBuild *build = &pull->build;
    Bytes kept;
    if (cache_read_blob(cache, &build->digest, &build->arena, &kept, pull->error) != STATUS_OK) {
        TRY(cache_stage(cache, &build->digest, 0, buffer_bytes(&pull->manifest), pull->error));
        TRY(cache_commit(cache, &(DigestList){&build->digest, 1}, pull->error));
    }
    PUSH(&build->arena, &pull->held, build->digest);
    digest_list_sort(&pull->held);
    TRY(hold_write(cache, &build->digest, chosen_target(pull), &pull->held, pull->error));
    Record record = {.manifest = build->digest,
                     .farm = pull_farm_name(pull->source->bundle ? "a bundle" : pull->source->url),
                     .build = build->manifest.build};
    return record_switch(cache, &request->reference, build_request_kind(request), record,
                         pull->error);
}

Status pull_build(const BuildRequest *request, const PullSource *source, PullReport *report,
                  Error *error) {
    SCOPED(Pull) pull = {request, source, .error = error};
    // The lock comes first, so that a pull that waited does not switch back to an older answer.
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(&request->cache, &lock, error));
    TRY(choose_build(&pull));
    TRY(fetch_build(&pull));
    TRY(switch_to_build(&pull));
    TRY(cache_sweep(&request->cache, error));
    FileLock_release(&lock);
    const Target *target = chosen_target(&pull);
    *report = (PullReport){pull.build.manifest.build,
                           target ? target_text(target) : (TargetText){"reference"},
                           pull.downloaded_bytes};
    if (!source->bundle) {
        // The build is here and runs, whether or not the farm's history hears of it.
        Error ignored;
        client_report_pull(source->client, report->build, report->target.text,
                           report->downloaded_bytes, &ignored);
    }
    return STATUS_OK;
}
