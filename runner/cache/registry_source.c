#include "runner/cache/registry_source.h"

#include "runner/cache/registry_answer.h"

Status registry_source_open(RegistrySource *source, const char *address, Error *error) {
    TRY(registry_address_parse(address, &source->address, error));
    return repository_open(&source->address, false, &source->repository, error);
}

void RegistrySource_release(RegistrySource *source) {
    Artifact_release(&source->artifact);
    OpenWeb_release(&source->web);
    OpenRepository_release(&source->repository);
}

static Reference reference_of(const RegistryAddress *address, const char *name, int64_t build) {
    Reference reference = {.build = address->is_digest ? build : 0};
    snprintf(reference.name, sizeof reference.name, "%s", name);
    snprintf(reference.tag, sizeof reference.tag, "%s", address->is_digest ? "" : address->version);
    return reference;
}

Status registry_source_recall(RegistrySource *source, const Cache *cache, Error *error) {
    SCOPED(Arena) arena = {0};
    RecordFiles files = {0};
    TRY(record_list(cache, &arena, &files, error));
    Digest origin = record_farm_name(source->address.text);
    FOR_EACH (file, files) {
        if (digest_equal(&file->record.farm, &origin)) {
            source->reference =
                reference_of(&source->address, record_model(file).text, file->record.build);
        }
    }
    return STATUS_OK;
}

static Status name_build(const RegistryAddress *address, const Artifact *artifact,
                         Reference *reference, Error *error) {
    SCOPED(Arena) arena = {0};
    Manifest manifest;
    TRY(manifest_decode(&arena, artifact->manifest, &manifest, error));
    TRY(model_name_check(manifest.name, error));
    *reference = reference_of(address, manifest.name, manifest.build);
    return STATUS_OK;
}

static Status read_artifact(RegistrySource *source, Error *error) {
    SCOPED(Artifact) artifact = {0};
    TRY(artifact_list(source->repository, source->web, source->address.version, &artifact, error));
    TRY(artifact_read_answer(&artifact, source->web, error));
    TRY(name_build(&source->address, &artifact, &source->reference, error));
    Artifact replaced = source->artifact;
    source->artifact = artifact;
    artifact = replaced;
    return STATUS_OK;
}

Status registry_source_ask(RegistrySource *source, Interruption interruption, Digest *manifest,
                           Error *error) {
    TRY(source->web ? STATUS_OK : web_open(interruption, &source->web, error));
    Digest newest = {0};
    bool has_asked = source->artifact.repository != NULL;
    if (has_asked) {
        TRY(repository_find_manifest(source->repository, source->web, source->address.version,
                                     &newest, error));
    }
    if (!has_asked || !digest_equal(&newest, &source->artifact.digest)) {
        TRY(read_artifact(source, error));
    }
    *manifest = source->artifact.answer.manifest;
    return STATUS_OK;
}

Status registry_source_accept(RegistrySource *source, const Cache *cache, Error *error) {
    if (!digest_equal(&source->accepted, &source->artifact.digest)) {
        SCOPED(Buffer) manifest = {0};
        TRY(registry_answer_take(cache, &source->artifact, &manifest, error));
        source->accepted = source->artifact.digest;
    }
    return STATUS_OK;
}

Status registry_source_pull(RegistrySource *source, const BuildRequest *request, PullReport *report,
                            Error *error) {
    BuildRequest named = *request;
    named.reference = source->reference;
    PullSource from = {&(FarmAddress){.interruption = request->interruption},
                       .url = source->address.text, .progress = source->progress,
                       .artifact = &source->artifact};
    return pull_build(&named, &from, report, error);
}
