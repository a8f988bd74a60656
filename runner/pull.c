#include "runner/pull.h"

#include <inttypes.h>
#include <string.h>

#include "runner/collect.h"
#include "runner/staging.h"
#include "runner/trust.h"

typedef struct {
    const BuildRequest *request;
    const PullSource *source;
    Staging staging;
    Buffer manifest; // as it was signed
    PulledBuild build;
    PulledFunction *functions; // for each of the target's
    DigestList held;           // all objects of the build and target
    int64_t downloaded_bytes;
    Error *error;
} Pull;

static void Pull_release(Pull *pull) {
    Staging_release(&pull->staging);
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
        // The first contact pins a key, and only one pull may be the first.
        SCOPED(FileLock) lock = {0};
        TRY(cache_lock(&request->cache, &lock, error));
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

static int count_functions(const Pull *pull) {
    return pull->build.target ? pull->build.target->functions.count : 0;
}

// Claims what is held so far, and every weight: which of them are needed is known only later.
static Status claim(Pull *pull) {
    PulledBuild *build = &pull->build;
    DigestList claimed = {0};
    PUSH(&build->arena, &claimed, build->digest);
    FOR_EACH (object, pull->held) {
        PUSH(&build->arena, &claimed, *object);
    }
    FOR_EACH (weight, build->manifest.weights) {
        PUSH(&build->arena, &claimed, manifest_weight_digest(weight));
    }
    digest_list_sort(&claimed);
    Status status = staging_claim(&pull->staging, &claimed, pull->error);
    // A build that is here already has its hold, and pulling it again needs no room on the disk.
    return hold_exists(&pull->request->cache, &build->digest, chosen_target(pull)) ? STATUS_OK
                                                                                   : status;
}

static Status fetch_code(Pull *pull) {
    PulledBuild *build = &pull->build;
    if (!build->target) {
        PUSH(&build->arena, &pull->held, build->manifest.source);
    }
    for (int i = 0; i < count_functions(pull); i++) {
        const ManifestFunction *function = &build->target->functions.items[i];
        PUSH(&build->arena, &pull->held, function->plan);
        FOR_EACH (variant, function->variants) {
            PUSH(&build->arena, &pull->held, *variant);
        }
    }
    TRY(claim(pull));
    return download_blobs(&pull->staging.cache, pull->source, buffer_bytes(&pull->manifest),
                          &pull->held, &pull->downloaded_bytes, pull->error);
}

// Lists the weights that the target's functions read, and holds those and what is derived from
// them.
static Status read_functions(Pull *pull, WeightList *weights) {
    PulledBuild *build = &pull->build;
    pull->functions = NEW_ARRAY(&build->arena, PulledFunction, count_functions(pull));
    for (int i = 0; i < count_functions(pull); i++) {
        PulledFunction *function = &pull->functions[i];
        TRY(pulled_read_function(&pull->request->cache, build, &build->target->functions.items[i],
                                 function, pull->error));
        for (int j = 0; j < function->plan.buffers.count; j++) {
            const PlanBuffer *buffer = &function->plan.buffers.items[j];
            if (buffer->kind == PLAN_BUFFER_WEIGHT) {
                PUSH(&build->arena, weights, manifest_weight(&build->manifest, buffer->name));
            } else if (buffer->kind == PLAN_BUFFER_DERIVED && function->used[j]) {
                PUSH(&build->arena, &pull->held, function->keys[j]);
            }
        }
    }
    return STATUS_OK;
}

static Status fetch_weights(Pull *pull) {
    PulledBuild *build = &pull->build;
    WeightList weights = {0};
    TRY(read_functions(pull, &weights));
    for (int i = 0; !build->target && i < build->manifest.weights.count; i++) {
        PUSH(&build->arena, &weights, &build->manifest.weights.items[i]);
    }
    FOR_EACH (weight, weights) {
        PUSH(&build->arena, &pull->held, manifest_weight_digest(*weight));
    }
    TRY(claim(pull));
    return download_weights(&pull->staging.cache, pull->source, buffer_bytes(&pull->manifest),
                            &weights, &pull->downloaded_bytes, pull->error);
}

typedef struct {
    Pull *pull;
    const PulledFunction *function;
    DigestList staged;
} Derivation;

static Status stage_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    Derivation *derivation = context;
    const Digest *key = &derivation->function->keys[buffer];
    TRY(interruption_check(pull_source_interruption(derivation->pull->source), error));
    PUSH(&derivation->pull->build.arena, &derivation->staged, *key);
    return cache_stage(&derivation->pull->staging.cache, key, 0, contents, error);
}

static Status initialize(Pull *pull, PulledFunction *function) {
    const Cache *cache = &pull->staging.cache;
    for (int i = 0; i < function->plan.buffers.count; i++) {
        const PlanBuffer *buffer = &function->plan.buffers.items[i];
        const Digest *key = &function->keys[i];
        bool kept = buffer->kind == PLAN_BUFFER_DERIVED && function->used[i];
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
    TRY(fetch_code(pull));
    TRY(fetch_weights(pull));
    for (int i = 0; i < count_functions(pull); i++) {
        TRY(initialize(pull, &pull->functions[i]));
    }
    return STATUS_OK;
}

static Status switch_to_build(Pull *pull) {
    const BuildRequest *request = pull->request;
    const Cache *cache = &pull->staging.cache;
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

// Pulls of one reference take turns, from before they ask the farm, so that one that waited does
// not switch back to an older answer.
static Status take_turn(Pull *pull) {
    const BuildRequest *request = pull->request;
    const Reference *reference = &request->reference;
    const char *name = arena_format(&pull->build.arena, "%s:%s@%" PRId64 " %s", reference->name,
                                    reference->tag, reference->build, build_request_kind(request));
    return staging_begin(&request->cache, name, pull_source_interruption(pull->source),
                         &pull->staging, pull->error);
}

// The build is here and runs, whether or not the farm hears of it.
static void tell_farm(const BuildRequest *request, Client *client, const PullReport *report) {
    TargetText offers = request->device ? target_text(&request->device->target) : report->target;
    TargetText forced = request->forced ? target_text(request->forced) : (TargetText){""};
    Error ignored;
    client_report_pull(client, report->build,
                       json_pack("{s:s, s:s, s:s, s:s, s:I}", "tag", request->reference.tag,
                                 "offers", offers.text, "forced", forced.text, "target",
                                 report->target.text, "downloaded_bytes",
                                 (json_int_t)report->downloaded_bytes),
                       &ignored);
}

Status pull_build(const BuildRequest *request, const PullSource *source, PullReport *report,
                  Error *error) {
    SCOPED(Pull) pull = {request, source, .error = error};
    TRY(take_turn(&pull));
    TRY(choose_build(&pull));
    TRY(fetch_build(&pull));
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(&request->cache, &lock, error));
    TRY(switch_to_build(&pull));
    staging_end(&pull.staging);
    TRY(cache_sweep(&request->cache, error));
    FileLock_release(&lock);
    const Target *target = chosen_target(&pull);
    *report = (PullReport){pull.build.manifest.build,
                           target ? target_text(target) : (TargetText){"reference"},
                           pull.downloaded_bytes};
    if (!source->bundle) {
        tell_farm(request, source->client, report);
    }
    return STATUS_OK;
}
