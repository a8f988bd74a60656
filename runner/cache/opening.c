#include "runner/cache/opening.h"

#include "runner/cache/asking.h"
#include "runner/cache/trust.h"

enum { ASKING_SECONDS = 2 };

Status build_ask_farm(const FarmAddress *address, const BuildRequest *request, Digest *manifest,
                      Error *error) {
    FarmAddress brief = *address;
    brief.answer_seconds = address->answer_seconds > 0 ? address->answer_seconds : ASKING_SECONDS;
    brief.patience_seconds = 0;
    SCOPED(OpenClient) client = NULL;
    TRY(client_open(&brief, &client, error));
    Question question = {&request->cache, client, address->url, &request->reference};
    return asking_poll(&question, manifest, error);
}

Status build_open_bundle(BuildRequest *request, const char *path, PulledBuild *build,
                         Error *error) {
    SCOPED(Buffer) manifest = {0};
    TRY(bundle_open(path, &build->bundle, error));
    TRY(bundle_read_manifest(build->bundle, &manifest, error));
    SignedDocument document = {MANIFEST_KIND, buffer_bytes(&manifest), .bundle = path};
    TRY(trust_check(&request->cache, &document, error));
    TRY(pulled_decode(buffer_bytes(&manifest), build, error));
    return reference_parse(build->manifest.name, &request->reference, error);
}

bool build_came_from_elsewhere(const BuildRequest *request, Record *record) {
    Error none;
    Digest embedded = record_farm_name(NULL);
    return record_find(&request->cache, &request->reference, build_request_kind(request), record,
                       &none) == STATUS_OK &&
           !digest_equal(&record->farm, &embedded);
}

Status build_check_name_clash(const BuildRequest *request, const FarmAccess *farm,
                              const Digest *manifest, Error *error) {
    Digest own = *manifest;
    return farm->ask(farm->context, request, &own, error) != STATUS_OK ||
                   digest_equal(&own, manifest)
               ? STATUS_OK
               : FAIL(error, STATUS_CONFLICT,
                      "the embedded farm has a different model with this name; `croft pull %s` "
                      "switches to it",
                      reference_text(&request->reference).text);
}

static Status catch_up(const BuildRequest *request, const FarmAccess *farm, PulledBuild *build,
                       Error *error) {
    Digest name = record_farm_name(farm->url);
    bool same_farm = digest_equal(&name, &build->farm);
    if (same_farm && request->reference.build) {
        return STATUS_OK;
    }
    if (!same_farm && !farm->url) {
        if (farm->warn &&
            build_check_name_clash(request, farm, &build->digest, error) != STATUS_OK) {
            farm->warn(farm->context, build, error);
        }
        return STATUS_OK;
    }
    Digest newest = build->digest;
    Status status = farm->ask(farm->context, request, &newest, error);
    if (status == STATUS_OK &&
        !(digest_equal(&newest, &build->digest) && pulled_is_best(request, build))) {
        BuildRequest update = *request;
        update.has_fallback = true;
        status = farm->pull(farm->context, &update, error);
        if (status == STATUS_OK) {
            PulledBuild_release(build);
            return pulled_open(request, build, error);
        }
    }
    if (status != STATUS_OK && farm->warn) {
        farm->warn(farm->context, build, error);
    }
    return STATUS_OK;
}

static Status load_once(const BuildRequest *request, const Opener *opener, bool asks,
                        PulledBuild *build, Error *error) {
    PulledBuild_release(build);
    TRY(pulled_open(request, build, error));
    TRY(asks ? catch_up(request, &opener->farm, build, error) : STATUS_OK);
    TRY(opener->load(opener->context, build, error));
    pulled_note_use(request, build);
    return STATUS_OK;
}

// Readers take no lock, so other processes may move the reference on and sweep the build away.
static Status load_pulled(const BuildRequest *request, const Opener *opener, bool asks,
                          PulledBuild *build, Error *error) {
    Status status = STATUS_OK;
    do {
        status = load_once(request, opener, asks, build, error);
    } while (status == STATUS_NOT_FOUND && pulled_is_replaced(request, build));
    return status;
}

Status build_open(BuildRequest *request, const char *operand, const Opener *opener,
                  PulledBuild *build, Error *error) {
    if (bundle_is_path(operand)) {
        TRY(build_open_bundle(request, operand, build, error));
        TRY(pulled_choose_target(request, false, build, error));
        return opener->load(opener->context, build, error);
    }
    TRY(reference_parse(operand, &request->reference, error));
    Status status = load_pulled(request, opener, opener->farm.ask != NULL, build, error);
    if ((status != STATUS_NOT_FOUND && status != STATUS_DAMAGED) || !opener->farm.pull) {
        return status;
    }
    if (!opener->farm.url && build_came_from_elsewhere(request, &(Record){0})) {
        return error_prefix(error, "pull %s again from the farm or bundle that it came from",
                            operand);
    }
    Error damage = *error;
    if (opener->farm.pull(opener->farm.context, request, error) != STATUS_OK) {
        return status == STATUS_DAMAGED ? error_prefix(error, "%s", damage.message) : error->status;
    }
    return load_pulled(request, opener, false, build, error);
}
