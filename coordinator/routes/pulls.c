// The routes by which a device learns what a reference stands for, and says that it has pulled it.
#include <inttypes.h>
#include <string.h>

#include "coordinator/answering.h"
#include "coordinator/devices.h"
#include "coordinator/stages.h"

#define RUNNER_PREFIX "runner:"

static Status handle_get_manifest(Request *request, Error *error) {
    Reference reference;
    Asker asker;
    TRY(reference_parse(request->operand, &reference, error));
    TRY(asker_parse(request_query(request, "asker"), &asker, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_READ);
    FoundBuild build;
    TRY(stage_resolve(request->index, &reference, &asker, &build, error));
    TRY(build_check_ready(&build, error));
    const char *nonce = request_query(request, "nonce");
    TRY(nonce ? answer_append(request, &reference, &build, nonce, &asker, &request->raw, error)
              : STATUS_OK);
    request->raw_type = "application/octet-stream";
    const char *unless = request_query(request, "unless");
    if (unless && strcmp(unless, digest_text(&build.manifest).text) == 0) {
        return STATUS_OK;
    }
    return blob_get(request->index, &build.manifest, &request->raw, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "cannot read the manifest of %s", request->operand);
}

// Returns the name under which the device is listed. One that does not say which tag it followed
// has croft 0.1.0, and is taken to follow each that is on the build.
static const char *note_follower(Request *request, const DeviceReport *device,
                                 FollowReport follow) {
    KnownDevice known = device_claim(request, device);
    if (follow.tag) {
        follow_write(request, known.id, device, &follow, true);
        return known.name;
    }
    SCOPED(Rows) tags = SELECT(request->index, QUERY_TAGS_ON_BUILD, follow.build);
    while (rows_next(&tags)) {
        follow.tag = rows_text(&tags, 0);
        follow_write(request, known.id, device, &follow, true);
    }
    return known.name;
}

static Status handle_pull(Request *request, Error *error) {
    FollowReport follow = {.error = ""};
    TRY(request_number(request, &follow.build, error));
    const char *tag = NULL;
    int is_pinned = 0;
    json_int_t bytes = 0;
    json_int_t kept = 0;
    TRY(json_read(request->body.json, "the pull", error, "{s:s, s:I, s?s, s?b, s?s, s?I}", "target",
                  &follow.target, "downloaded_bytes", &bytes, "tag", &tag, "pinned", &is_pinned,
                  "error", &follow.error, "kept", &kept));
    TRY(text_check("the error", follow.error, ERROR_LIMIT_BYTES, error));
    TRY(text_check("the target", follow.target, TEXT_LIMIT_BYTES, error));
    TRY(tag && tag[0] ? name_check("tag", tag, error) : STATUS_OK);
    DeviceReport device;
    TRY(device_report_read(request, follow.target, &device, error));
    // What a runner pulls for a test is not what its machine runs.
    bool is_runner = strncmp(device.name, RUNNER_PREFIX, strlen(RUNNER_PREFIX)) == 0;
    if (is_runner && !scope_allows(request->identity.scope, SCOPE_RUN)) {
        return FAIL(error, STATUS_FORBIDDEN, "only a runner may report as " RUNNER_PREFIX "NAME");
    }
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    FoundBuild build;
    if (!build_find(index, follow.build, &build) || !build.name[0]) {
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no build %" PRId64, follow.build);
    }
    follow.name = build.name;
    follow.tag = follow_tag(tag, is_pinned);
    if (follow.error[0]) {
        follow.coming = build.id;
        follow.build = kept;
    }
    const char *name = is_runner ? device.name : note_follower(request, &device, follow);
    if (!follow.error[0]) {
        EXECUTE(index, QUERY_PULL_ADD, build.id, request->now, request->identity.name, name,
                follow.target, (int64_t)bytes, tag);
    }
    return transaction_commit(&transaction, error);
}

const Route PULLS_ROUTES[] = {
    {"GET", "/v1/models/{reference}/manifest", handle_get_manifest, SCOPE_READ},
    {"POST", "/v1/builds/{build}/pulls", handle_pull, SCOPE_READ, SMALL_BODY},
    {0},
};
