// The routes that move a tag, and move it back.
#include <inttypes.h>

#include "artifacts/reserve.h"
#include "coordinator/followers.h"
#include "coordinator/publish.h"
#include "coordinator/request.h"

static void reply_with_tag(Request *request, const char *name, const char *tag, int64_t build) {
    request->reply.json =
        json_pack("{s:s, s:s, s:I}", "name", name, "tag", tag, "build", (json_int_t)build);
}

static Status handle_tag(Request *request, Error *error) {
    const char *tag = NULL;
    json_int_t expected = -1;
    int force = 0;
    TRY(json_read(request->body.json, "the request", error, "{s:s, s?I, s?b}", "tag", &tag, "if_at",
                  &expected, "force", &force));
    TRY(name_check("tag", tag, error));
    TRY(access_check_tag(&request->identity, tag, error));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    FoundBuild build;
    TRY(build_resolve(request->index, request->operand, &build, error));
    TRY(build_check_ready(&build, error));
    int64_t done = SELECT_INTEGER(index, QUERY_TAG_MOVE_OF_REQUEST, request->key);
    TagPlace place = tag_find(index, build.name, tag);
    if (!done && expected >= 0 && place.build != expected) {
        return FAIL(error, STATUS_CONFLICT, "%s:%s is on build %" PRId64 ", not on %" PRId64,
                    build.name, tag, place.build, (int64_t)expected);
    }
    if (!done && place.build != build.id) {
        TagMove move = {build.name, tag, build.id, "tag", request->identity.name, request->key};
        TRY(force ? STATUS_OK : followers_check_move(index, &move, error));
        tag_move(index, &move, place.move, request->now);
    }
    reply_with_tag(request, build.name, tag, done ? done : build.id);
    return transaction_commit(&transaction, error);
}

// The word of a client that has waited for its build. It may be repeated.
static Status handle_wanted_tags(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    FoundBuild build;
    TRY(build_resolve(request->index, request->operand, &build, error));
    TRY(build_check_ready(&build, error));
    SCOPED(Rows) tags = SELECT(request->index, QUERY_TAGS_WANTED, build.id);
    while (rows_next(&tags)) {
        TRY(access_check_tag(&request->identity, rows_text(&tags, 0), error));
    }
    TRY(publish_move_tags(request->index, build.id, true, request->now, error));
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
    TRY(build_check_ready(&build, error));
    TagMove move = {reference->name, reference->tag,         build.id,
                    "rollback",      request->identity.name, request->key};
    tag_move(index, &move, rows_integer(&earlier, 1), request->now);
    *target = build.id;
    return STATUS_OK;
}

static Status commit_rollback(Request *request, Error *error) {
    Reference reference;
    TRY(reference_parse(request->operand, &reference, error));
    if (!reference.tag[0]) {
        return FAIL(error, STATUS_INVALID, "a rollback needs NAME:TAG, not %s", request->operand);
    }
    TRY(access_check_tag(&request->identity, reference.tag, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    int64_t build = SELECT_INTEGER(request->index, QUERY_TAG_MOVE_OF_REQUEST, request->key);
    if (!build) {
        TRY(roll_back(request, &reference, &build, error));
    }
    reply_with_tag(request, reference.name, reference.tag, build);
    return transaction_commit(&transaction, error);
}

// A full disk must not keep a bad build in service.
static Status handle_rollback(Request *request, Error *error) {
    SCOPED(FileLock) spending = {0};
    if (reserve_is_needed(request->store)) {
        reserve_spend(request->store, &spending);
    }
    Status status = commit_rollback(request, error);
    FileLock_release(&spending);
    reserve_refill(request->store);
    return status;
}

const Route TAGS_ROUTES[] = {
    {"POST", "/v1/models/{reference}/tag", handle_tag, SCOPE_SUBMIT, SMALL_BODY},
    {"POST", "/v1/models/{reference}/wanted-tags", handle_wanted_tags, SCOPE_SUBMIT, SMALL_BODY},
    {"POST", "/v1/models/{reference}/rollback", handle_rollback, SCOPE_SUBMIT, SMALL_BODY},
    {0},
};
