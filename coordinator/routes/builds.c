// The routes of a build once it is submitted: its status, and cancelling it.
#include <inttypes.h>
#include <string.h>

#include "coordinator/long_poll.h"
#include "coordinator/names.h"
#include "coordinator/publish.h"
#include "coordinator/queue.h"

// Why a running build makes no progress, or null.
static json_t *describe_obstacle(Coordinator *coordinator, const FoundBuild *build) {
    if (coordinator->store_failing) {
        return json_string("the farm cannot write to its database: is its disk full?");
    }
    // An embedded one's worker may take a while to start, and its client watches it.
    if (coordinator->owner ||
        worker_groups_alive(&coordinator->workers, &build->compiler, stopwatch_seconds())) {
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

static Status handle_build_status(Request *request, Error *error) {
    int64_t build = 0;
    TRY(long_poll_read(request, EVENT_BUILDS, &build, error));
    TRY(look_at_build(request, build, request->poll.last, error));
    return request->reply.json ? STATUS_OK : long_poll_wait(request);
}

static Status handle_cancel(Request *request, Error *error) {
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    FoundBuild build;
    TRY(build_resolve(index, request->operand, &build, error));
    Error cause;
    error_set(&cause, STATUS_FAILED, "the build was cancelled by %s", request->identity.name);
    if (queue_abort_build(index, build.id, "cancelled", &cause, request->now)) {
        EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name, "cancel",
                request->operand);
    } else if (strcmp(build.state, "cancelled") != 0) {
        return FAIL(error, STATUS_CONFLICT,
                    "cannot cancel %s, which has ended: its state is \"%s\"", request->operand,
                    build.state);
    }
    TRY(transaction_commit(&transaction, error));
    peers_notify(&request->coordinator->peers, EVENT_BUILDS);
    request->reply.json =
        json_pack("{s:I, s:s}", "build", (json_int_t)build.id, "state", "cancelled");
    return STATUS_OK;
}

const Route BUILDS_ROUTES[] = {
    {"GET", "/v1/builds/{build}", handle_build_status, SCOPE_READ, 0, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/models/{reference}/cancel", handle_cancel, SCOPE_SUBMIT, SMALL_BODY},
    {0},
};
