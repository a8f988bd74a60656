#include "runner/pull.h"

#include <inttypes.h>
#include <string.h>

#include "runner/collect.h"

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

Status pull_fetch_manifest(Client *client, const Reference *reference, Buffer *manifest,
                           Error *error) {
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "%s%s%s", reference->name, reference->tag[0] ? ":" : "", reference->tag);
    if (reference->build) {
        buffer_format(&text, "@%" PRId64, reference->build);
    }
    return client_get_manifest(client, buffer_text(&text), manifest, error);
}

static Status check_key(Pull *pull, const FarmKey *key) {
    const Cache *cache = &pull->request->cache;
    if (!pull->source->url || file_exists(cache_digest_path(cache, CACHE_KEYS, key).text)) {
        return STATUS_OK;
    }
    CacheNames pinned = cache_list(cache, CACHE_KEYS, &pull->build.arena);
    FOR_EACH (name, pinned) {
        FarmKey other;
        if (digest_parse(*name, &other)) {
            return FAIL(pull->error, STATUS_FORBIDDEN,
                        "the build is signed by a key that this device does not trust. If the "
                        "owner of %s confirms that it is the farm's, run `croft trust %s`",
                        pull->source->url, digest_text(key).text);
        }
    }
    return cache_trust(cache, key, pull->error);
}

static Status decode_manifest(Pull *pull) {
    const Reference *reference = &pull->request->reference;
    Manifest *manifest = &pull->build.manifest;
    TRY(manifest_decode(&pull->build.arena, buffer_bytes(&pull->manifest), manifest, pull->error));
    if (strcmp(manifest->name, reference->name) != 0 ||
        (reference->build && reference->build != manifest->build)) {
        return FAIL(pull->error, STATUS_DAMAGED,
                    "the farm sent %s@%" PRId64 ", which is not the build that was asked for",
                    manifest->name, manifest->build);
    }
    return pulled_choose_target(pull->request, false, &pull->build, pull->error);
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
            TRY(pulled_map_tensor(cache, &pull->build, key, buffer->bytes, &function->contents[i],
                                  pull->error));
        }
    }
    ProgramParts parts = {&function->plan, function->variants, function->contents, pulled_forget,
                          &pull->build};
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
                     .farm = pull_farm_name(pull->source->url),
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
    TRY(pull_fetch_manifest(source->client, &request->reference, &pull.manifest, error));
    pull.build.digest = digest_of(buffer_bytes(&pull.manifest));
    FarmKey key;
    TRY(manifest_verify(buffer_bytes(&pull.manifest), &key, error));
    TRY(check_key(&pull, &key));
    TRY(decode_manifest(&pull));
    TRY(fetch_build(&pull));
    TRY(switch_to_build(&pull));
    TRY(cache_sweep(&request->cache, error));
    FileLock_release(&lock);
    const Target *target = chosen_target(&pull);
    *report = (PullReport){pull.build.manifest.build,
                           target ? target_text(target) : (TargetText){"reference"},
                           pull.downloaded_bytes};
    // The build is here and runs, whether or not the farm's history hears of it.
    Error ignored;
    client_report_pull(source->client, report->build, report->target.text, report->downloaded_bytes,
                       &ignored);
    return STATUS_OK;
}
