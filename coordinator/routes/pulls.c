// The routes by which a device learns what a reference stands for, and says that it has pulled it.
#include <inttypes.h>
#include <string.h>

#include "coordinator/names.h"
#include "coordinator/request.h"

enum { TEXT_LIMIT_BYTES = 256 };

static Status handle_get_manifest(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_READ);
    FoundBuild build;
    TRY(build_resolve(request->index, request->operand, &build, error));
    TRY(build_check_ready(&build, error));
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
    return transaction_commit(&transaction, error);
}

const Route PULLS_ROUTES[] = {
    {"GET", "/v1/models/{reference}/manifest", handle_get_manifest, SCOPE_READ},
    {"POST", "/v1/builds/{build}/pulls", handle_pull, SCOPE_READ, SMALL_BODY},
    {0},
};
