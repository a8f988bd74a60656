#include "runner/cache/pull.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runner/cache/asking.h"
#include "runner/cache/collect.h"
#include "runner/cache/identity.h"
#include "runner/cache/install.h"
#include "runner/cache/registry_answer.h"
#include "runner/cache/sample.h"
#include "runner/cache/trust.h"

// For a caller that has a fallback: how long it waits for another pull, and for a silent farm.
static const double FALLBACK_TURN_SECONDS = 2;
static const double FALLBACK_PATIENCE_SECONDS = 10;

typedef struct {
    const BuildRequest *request;
    const PullSource *source;
    Staging staging;
    Buffer manifest; // as it was signed
    PulledBuild build;
    Error *error;
} Pull;

static void Pull_release(Pull *pull) {
    Staging_release(&pull->staging);
    Buffer_release(&pull->manifest);
    PulledBuild_release(&pull->build);
}

static Status take_manifest(const BuildRequest *request, const PullSource *source, Buffer *manifest,
                            Error *error) {
    if (source->artifact) {
        return registry_answer_take(&request->cache, source->artifact, manifest, error);
    }
    SignedDocument document = {MANIFEST_KIND};
    if (source->bundle) {
        document.bundle = bundle_path(source->bundle);
        TRY(bundle_read_manifest(source->bundle, manifest, error));
    } else if (source->url) {
        Question question = {&request->cache, source->client, source->url, &request->reference,
                             request->for_others};
        return asking_take(&question, manifest, error);
    } else {
        TRY(client_get_manifest(source->client, reference_text(&request->reference).text, NULL,
                                NULL, manifest, error));
    }
    document.bytes = buffer_bytes(manifest);
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(&request->cache, &lock, error));
    return trust_adopt(&request->cache, &document, error);
}

Status pull_manifest(const BuildRequest *request, const PullSource *source, Buffer *manifest,
                     PulledBuild *build, Error *error) {
    const Reference *reference = &request->reference;
    TRY(take_manifest(request, source, manifest, error));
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

// The caller holds the lock.
static Status switch_to_build(Pull *pull) {
    const BuildRequest *request = pull->request;
    const Cache *cache = &request->cache;
    const PulledBuild *build = &pull->build;
    record_note_use(cache, &request->reference, build_request_kind(request));
    Record record = {.manifest = build->digest,
                     .farm =
                         record_farm_name(pull->source->bundle ? RECORD_BUNDLE : pull->source->url),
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
    double wait_seconds = request->has_fallback ? FALLBACK_TURN_SECONDS : INFINITY;
    Status status =
        staging_begin(&request->cache, name, wait_seconds, pull_source_interruption(pull->source),
                      &pull->staging, pull->error);
    return status == STATUS_CONFLICT
               ? FAIL(pull->error, status, "another process is still pulling %s",
                      reference_text(reference).text)
               : status;
}

static bool asks_farm(const PullSource *source) {
    return !source->bundle && !source->artifact;
}

// The pull's outcome stands whether or not the farm hears of it. It takes `outcome` over.
static void tell_farm(const Pull *pull, json_t *outcome) {
    const BuildRequest *request = pull->request;
    SCOPED(Json) owned = outcome;
    DeviceIdentity identity;
    Error ignored;
    if (!asks_farm(pull->source) ||
        identity_read(&request->cache, &identity, &ignored) != STATUS_OK) {
        return;
    }
    const Reference *reference = &request->reference;
    json_t *report = identity_describe(&identity, request);
    json_object_update(report, owned);
    json_object_update_new(
        report, json_pack("{s:s, s:b}", "tag", reference->tag, "pinned", reference->build != 0));
    client_report_pull(pull->source->client, pull->build.manifest.build, report, &ignored);
}

// A watcher reports by itself, and a farm that has just failed is not waited for again.
static void tell_failure(const Pull *pull) {
    const BuildRequest *request = pull->request;
    const Manifest *manifest = &pull->build.manifest;
    if (request->trial.run || !pull->source->url || !asks_farm(pull->source) ||
        pull->error->status == STATUS_UNREACHABLE || !manifest->name ||
        strcmp(manifest->name, request->reference.name) != 0) {
        return;
    }
    client_limit_patience(pull->source->client, 0);
    tell_farm(pull, json_pack("{s:s, s:i, s:I, s:o}", "target", "", "downloaded_bytes", 0, "kept",
                              (json_int_t)pull_kept_build(request, pull->source->url), "error",
                              json_of_text(reported_error(pull->error).text)));
}

// A build that the reference has been on is not tried again, so nothing holds up a rollback.
static bool needs_trial(const Pull *pull) {
    const BuildRequest *request = pull->request;
    const Digest *manifest = &pull->build.digest;
    Record record;
    Error none;
    bool replaces = record_find(&request->cache, &request->reference, build_request_kind(request),
                                &record, &none) == STATUS_OK;
    if (!request->device || (replaces && (digest_equal(manifest, &record.manifest) ||
                                          digest_equal(manifest, &record.previous)))) {
        return false;
    }
    return request->trial.run || (replaces && (pull->source->url || pull->source->bundle));
}

// Others may have the lock meanwhile. The pull's claim keeps the build's objects, if not its hold.
static Status try_build(Pull *pull, Installation *installation, FileLock *lock) {
    const BuildRequest *request = pull->request;
    const PulledBuild *build = &pull->build;
    FileLock_release(lock);
    Status status = request->trial.run ? request->trial.run(request->trial.context, request,
                                                            &build->digest, pull->error)
                                       : sample_try_build(request, &build->digest, pull->error);
    if (status != STATUS_OK) {
        pull->error->status = STATUS_FAILED;
        return error_prefix(pull->error, "%s@%" PRId64 " does not work on this device",
                            build->manifest.name, build->manifest.build);
    }
    TRY(cache_lock(&request->cache, lock, pull->error));
    if (hold_exists(&request->cache, &build->digest, build->target)) {
        return STATUS_OK;
    }
    FileLock_release(lock);
    return install_build(installation, lock, pull->error);
}

int64_t pull_kept_build(const BuildRequest *request, const char *url) {
    Record record;
    Error none;
    Digest farm = record_farm_name(url);
    return record_find(&request->cache, &request->reference, build_request_kind(request), &record,
                       &none) == STATUS_OK &&
                   digest_equal(&record.farm, &farm)
               ? record.build
               : 0;
}

static Status take_build(Pull *pull, PullReport *report) {
    const BuildRequest *request = pull->request;
    TRY(choose_build(pull));
    SCOPED(FileLock) lock = {0};
    Installation installation = {&pull->staging, pull->source, request->device, &pull->build,
                                 buffer_bytes(&pull->manifest)};
    TRY(install_build(&installation, &lock, pull->error));
    TRY(needs_trial(pull) ? try_build(pull, &installation, &lock) : STATUS_OK);
    TRY(switch_to_build(pull));
    staging_end(&pull->staging);
    const Target *target = chosen_target(pull);
    *report = (PullReport){pull->build.manifest.build,
                           target ? target_text(target) : (TargetText){"reference"},
                           installation.downloaded_bytes, request->reference};
    return cache_sweep(&request->cache, pull->error);
}

Status pull_build(const BuildRequest *request, const PullSource *source, PullReport *report,
                  Error *error) {
    SCOPED(Pull) pull = {request, source, .error = error};
    if (request->has_fallback && source->client) {
        client_limit_patience(source->client, FALLBACK_PATIENCE_SECONDS);
    }
    TRY(take_turn(&pull));
    if (source->url && asks_farm(source)) {
        identity_create(&request->cache);
    }
    Status status = take_build(&pull, report);
    if (status != STATUS_OK) {
        tell_failure(&pull);
        return status;
    }
    tell_farm(&pull, json_pack("{s:s, s:I}", "target", report->target.text, "downloaded_bytes",
                               (json_int_t)report->downloaded_bytes));
    return STATUS_OK;
}
