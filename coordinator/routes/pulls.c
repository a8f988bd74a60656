// The routes by which a device learns what a reference stands for, and says that it has pulled it.
#include <inttypes.h>
#include <string.h>

#include "artifacts/answer.h"
#include "coordinator/names.h"
#include "coordinator/request.h"

enum { TEXT_LIMIT_BYTES = 256 };

static Status add_answer(Request *request, const Reference *reference, const FoundBuild *build,
                         const char *nonce, Error *error) {
    Database *index = request->index;
    ReferenceText text = reference_text(reference);
    Answer answer = {text.text,
                     build->manifest,
                     {SELECT_INTEGER(index, QUERY_FARM_EPOCH),
                      tag_find(index, reference->name, reference->tag).move}};
    TRY(digest_read(nonce, &answer.nonce, error));
    const Signer *signer = NULL;
    TRY(coordinator_signer(request->coordinator, index, &signer, error));
    return answer_encode(&answer, signer, &request->raw, error);
}

static Status handle_get_manifest(Request *request, Error *error) {
    Reference reference;
    TRY(reference_parse(request->operand, &reference, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_READ);
    FoundBuild build;
    TRY(reference_resolve_pull(request->index, &reference, &build, error));
    TRY(build_check_ready(&build, error));
    const char *nonce = request_query(request, "nonce");
    TRY(nonce ? add_answer(request, &reference, &build, nonce, error) : STATUS_OK);
    request->raw_type = "application/octet-stream";
    const char *unless = request_query(request, "unless");
    if (unless && strcmp(unless, digest_text(&build.manifest).text) == 0) {
        return STATUS_OK;
    }
    return blob_get(request->index, &build.manifest, &request->raw, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "cannot read the manifest of %s", request->operand);
}

static Status handle_pull(Request *request, Error *error) {
    int64_t build = 0;
    TRY(request_number(request, &build, error));
    const char *device = NULL;
    const char *target = NULL;
    const char *tag = NULL;
    const char *offers = NULL;
    const char *forced = "";
    json_int_t bytes = 0;
    TRY(json_read(request->body.json, "the pull", error, "{s:s, s:s, s:I, s?s, s?s, s?s}", "device",
                  &device, "target", &target, "downloaded_bytes", &bytes, "tag", &tag, "offers",
                  &offers, "forced", &forced));
    offers = offers ? offers : target;
    TRY(text_check("the device's name", device, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the target", target, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the device's target", offers, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the forced target", forced, TEXT_LIMIT_BYTES, error));
    TRY(tag && tag[0] ? name_check("tag", tag, error) : STATUS_OK);
    Database *index = request->index;
    const char *who = request->identity.name;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    if (!EXECUTE(index, QUERY_PULL_ADD, build, request->now, who, device, target, (int64_t)bytes,
                 tag)) {
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no build %" PRId64, build);
    }
    EXECUTE(index, QUERY_FOLLOWER_SET, build, tag, device, who, offers, forced);
    if (tag) {
        EXECUTE(index, QUERY_FOLLOWER_UPGRADE, build, device, who);
    }
    return transaction_commit(&transaction, error);
}

const Route PULLS_ROUTES[] = {
    {"GET", "/v1/models/{reference}/manifest", handle_get_manifest, SCOPE_READ},
    {"POST", "/v1/builds/{build}/pulls", handle_pull, SCOPE_READ, SMALL_BODY},
    {0},
};
