// The routes of a build once it is submitted: its state, its manifest and its tags.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/stopwatch.h"
#include "coordinator/names.h"
#include "coordinator/publish.h"
#include "coordinator/queue.h"
#include "coordinator/request.h"

// What keeps a build that is in flight from getting on, or null.
static json_t *describe_obstacle(Coordinator *coordinator, const FoundBuild *build) {
    if (coordinator->store_failing) {
        return json_string("the farm cannot write to its store: is its disk full?");
    }
    // An embedded one's worker may take a while to start, and its client watches it.
    if (coordinator->owner ||
        crews_alive(&coordinator->crews, &build->compiler, stopwatch_seconds())) {
        return json_null();
    }
    return json_string("the farm has no worker (`croft worker` starts one)");
}

// Fills in the reply if the build has ended, or if this is the last look.
static Status look_at_build(Request *request, int64_t id, bool last, Error *error) {
    Coordinator *coordinator = request->coordinator;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(coordinator->options.store->index, &index, error));
    // Its last job may have been done for a peer.
    TRY(publish_drained_builds(coordinator, index, error));
    FoundBuild build;
    if (!build_find(index, id, &build)) {
        TRY(database_status(index, error));
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no build %" PRId64, id);
    }
    if (last || strcmp(build.state, "building") != 0) {
        SCOPED(Rows) rows = SELECT(index, QUERY_BUILD_STATUS, id);
        request->reply.json = rows_next_json(&rows);
        json_object_set_new(request->reply.json, "obstacle",
                            describe_obstacle(coordinator, &build));
    }
    return database_status(index, error);
}

Status handle_build_status(Request *request, Error *error) {
    int64_t build = 0;
    TRY(request_build(request, &build, error));
    double wait_seconds = 0;
    TRY(request_query_number(request, "wait", 0, LONGEST_WAIT_SECONDS, &wait_seconds, error));
    Coordinator *coordinator = request->coordinator;
    double deadline = stopwatch_seconds() + wait_seconds;
    for (;;) {
        unsigned rings = peers_rings(&coordinator->peers, BELL_BUILDS);
        bool unwanted = coordinator->stopping || request_abandoned(request);
        double left = unwanted ? 0 : deadline - stopwatch_seconds();
        TRY(look_at_build(request, build, left <= 0, error));
        if (request->reply.json || left <= 0) {
            return STATUS_OK;
        }
        peers_wait(&coordinator->peers, BELL_BUILDS, rings, fmin(left, 1));
    }
}

Status handle_cancel(Request *request, Error *error) {
    Reference reference;
    TRY(reference_parse(request->operand, &reference, error));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    FoundBuild build;
    TRY(reference_resolve(index, &reference, &build, error));
    Error cause;
    error_set(&cause, STATUS_FAILED, "the build was cancelled by %s", request->identity.name);
    if (queue_abort_build(index, build.id, "cancelled", &cause, request->now)) {
        EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name, "cancel",
                request->operand);
    } else if (strcmp(build.state, "cancelled") != 0) {
        return FAIL(error, STATUS_CONFLICT, "%s has ended: its state is \"%s\"", request->operand,
                    build.state);
    }
    TRY(transaction_commit(&transaction, error));
    peers_ring(&request->coordinator->peers, BELL_BUILDS);
    request->reply.json =
        json_pack("{s:I, s:s}", "build", (json_int_t)build.id, "state", "cancelled");
    return STATUS_OK;
}

static Status find_ready(const Request *request, Reference *reference, FoundBuild *build,
                         Error *error) {
    TRY(reference_parse(request->operand, reference, error));
    TRY(reference_resolve(request->index, reference, build, error));
    return build_check_ready(reference, build, error);
}

Status handle_get_manifest(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_READ);
    Reference reference;
    FoundBuild build;
    TRY(find_ready(request, &reference, &build, error));
    request->raw_type = "application/octet-stream";
    const char *unless = request_query(request, "unless");
    if (unless && strcmp(unless, digest_text(&build.manifest).text) == 0) {
        return STATUS_OK;
    }
    return blob_get(request->index, &build.manifest, &request->raw, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "cannot read the manifest of %s", request->operand);
}

Status handle_pull(Request *request, Error *error) {
    int64_t build = 0;
    TRY(request_build(request, &build, error));
    const char *device = NULL;
    const char *target = NULL;
    json_int_t bytes = 0;
    TRY(json_read(request->body.json, "the pull", error, "{s:s, s:s, s:I}", "device", &device,
                  "target", &target, "downloaded_bytes", &bytes));
    TRY(text_check("the device's name", device, 256, error));
    TRY(text_check("the target", target, 256, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    if (!EXECUTE(request->index, QUERY_PULL_ADD, build, request->now, request->identity.name,
                 device, target, (int64_t)bytes)) {
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no build %" PRId64, build);
    }
    return transaction_commit(&transaction, error);
}

static void reply_with_tag(Request *request, const char *name, const char *tag, int64_t build) {
    request->reply.json =
        json_pack("{s:s, s:s, s:I}", "name", name, "tag", tag, "build", (json_int_t)build);
}

Status handle_tag(Request *request, Error *error) {
    const char *tag = NULL;
    json_int_t expected = -1;
    TRY(json_read(request->body.json, "the request", error, "{s:s, s?I}", "tag", &tag, "if_at",
                  &expected));
    TRY(name_check("tag", tag, error));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    Reference reference;
    FoundBuild build;
    TRY(find_ready(request, &reference, &build, error));
    int64_t done = SELECT_INTEGER(index, QUERY_TAG_MOVE_OF_REQUEST, request->key);
    TagPlace place = tag_find(index, reference.name, tag);
    if (!done && expected >= 0 && place.build != expected) {
        return FAIL(error, STATUS_CONFLICT, "%s:%s is on build %" PRId64 ", not on %" PRId64,
                    reference.name, tag, place.build, (int64_t)expected);
    }
    if (!done && place.build != build.id) {
        TagMove move = {reference.name, tag, build.id, "tag", request->identity.name, request->key};
        tag_move(index, &move, place.move, request->now);
    }
    reply_with_tag(request, reference.name, tag, done ? done : build.id);
    return transaction_commit(&transaction, error);
}

static Status roll_back(Request *request, const Reference *reference, int64_t *target,
                        Error *error) {
    Database *index = request->index;
    FoundBuild build;
    TRY(reference_resolve(index, reference, &build, error));
    int64_t current = tag_find(index, reference->name, reference->tag).move;
    SCOPED(Rows) earlier = SELECT(index, QUERY_TAG_EARLIER, current);
    if (!rows_next(&earlier) || !build_find(index, rows_integer(&earlier, 0), &build)) {
        return FAIL(error, STATUS_CONFLICT, "%s was on no earlier build", request->operand);
    }
    TRY(build_check_ready(reference, &build, error));
    TagMove move = {reference->name, reference->tag,         build.id,
                    "rollback",      request->identity.name, request->key};
    tag_move(index, &move, rows_integer(&earlier, 1), request->now);
    *target = build.id;
    return STATUS_OK;
}

Status handle_rollback(Request *request, Error *error) {
    Reference reference;
    TRY(reference_parse(request->operand, &reference, error));
    if (!reference.tag[0]) {
        return FAIL(error, STATUS_INVALID, "a rollback needs NAME:TAG, not %s", request->operand);
    }
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    int64_t build = SELECT_INTEGER(request->index, QUERY_TAG_MOVE_OF_REQUEST, request->key);
    if (!build) {
        TRY(roll_back(request, &reference, &build, error));
    }
    reply_with_tag(request, reference.name, reference.tag, build);
    return transaction_commit(&transaction, error);
}
