// The routes that move a tag for all of its devices or some, move it back, and delete it.
#include <inttypes.h>

#include "artifacts/reserve.h"
#include "coordinator/followers.h"
#include "coordinator/publish.h"
#include "coordinator/request.h"

static void reply_with_tag(Request *request, const char *name, const char *tag, int64_t build) {
    request->reply.json =
        json_pack("{s:s, s:s, s:I}", "name", name, "tag", tag, "build", (json_int_t)build);
}

// For all of its devices. If it is on the build already, that ends its stage.
static Status move_whole(Request *request, const TagMove *move, bool force, Error *error) {
    Database *index = request->index;
    TagPlace place = tag_find(index, move->name, move->tag);
    if (place.build != move->build) {
        TRY(force ? STATUS_OK : followers_check_move(index, move, error));
        tag_move(index, move, place.move, request->now);
    } else if (stage_find(index, move->name, move->tag, &request->arena).build) {
        stage_withdraw(index, move, request->now);
    }
    return STATUS_OK;
}

// What the request leaves out stays as it was for that build. `share` is below 0 if it is left out.
static Status read_stage(Request *request, const TagMove *move, double share, Stage *stage,
                         Error *error) {
    *stage = stage_find(request->index, move->name, move->tag, &request->arena);
    if (stage->build != move->build || share == 0) {
        *stage = (Stage){move->build, 0, "", ""};
    }
    stage->canaries = share >= 0 && share < stage->share ? "" : stage->canaries;
    stage->share = share >= 0 ? share : stage->share;
    return stage_read_labels(json_object_get(request->body.json, "labels"), &request->arena, stage,
                             error);
}

static Status move_part(Request *request, const TagMove *move, double share, bool force,
                        Error *error) {
    Database *index = request->index;
    TagMove back = *move;
    back.build = tag_find(index, move->name, move->tag).build;
    if (!back.build) {
        return FAIL(error, STATUS_NOT_FOUND,
                    "%s has no tag %s, so the devices outside the stage would have no build: "
                    "create the tag first, without --share or --on",
                    move->name, move->tag);
    }
    if (back.build == move->build) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s:%s is on build %" PRId64 " already: --share and --on need another build",
                    move->name, move->tag, move->build);
    }
    Stage stage;
    TRY(read_stage(request, move, share, &stage, error));
    if (stage.share == 0 && !stage.labels[0]) {
        int64_t staged = stage_find(index, move->name, move->tag, &request->arena).build;
        return staged == move->build ? move_whole(request, &back, force, error) : STATUS_OK;
    }
    TRY(force ? STATUS_OK : followers_check_stage(index, move, &stage, error));
    EXECUTE(index, QUERY_ROLLOUT_END, move->name, move->tag, "cancelled",
            arena_format(&request->arena, "%s set a share by hand", move->who), request->now);
    stage_set(index, move, &stage, request->now);
    return STATUS_OK;
}

// The reply's build is the one that was asked for, and its share and labels say who has it.
static void describe_stage(Request *request, const TagMove *move) {
    Stage stage = stage_find(request->index, move->name, move->tag, &request->arena);
    bool is_staged = stage.build == move->build;
    json_object_update_new(request->reply.json,
                           json_pack("{s:f, s:s}", "share", is_staged ? stage.share : 0, "labels",
                                     is_staged ? stage.labels : ""));
}

static Status handle_tag(Request *request, Error *error) {
    const char *tag = NULL;
    json_int_t expected = -1;
    int force = 0;
    double share = -1;
    json_t *labels = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s, s?I, s?b, s?F, s?o}", "tag",
                  &tag, "if_at", &expected, "force", &force, "share", &share, "labels", &labels));
    TRY(name_check("tag", tag, error));
    TRY(access_check_tag(&request->identity, tag, error));
    if (json_object_get(request->body.json, "share") && (share < 0 || share > 100)) {
        return FAIL(error, STATUS_INVALID, "the share must be a percentage from 0 to 100");
    }
    bool is_whole = share == 100 || (share < 0 && !labels);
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
    TagMove move = {build.name, tag, build.id, "tag", request->identity.name, request->key};
    if (!done) {
        TRY(is_whole ? move_whole(request, &move, force, error)
                     : move_part(request, &move, share, force, error));
    }
    reply_with_tag(request, build.name, tag, done && is_whole ? done : build.id);
    if (!is_whole) {
        describe_stage(request, &move);
    }
    return transaction_commit(&transaction, error);
}

static Status handle_untag(Request *request, Error *error) {
    Reference reference;
    TRY(reference_parse(request->operand, &reference, error));
    if (!reference.tag[0]) {
        return FAIL(error, STATUS_INVALID, "only NAME:TAG can be deleted, not %s",
                    request->operand);
    }
    TRY(access_check_tag(&request->identity, reference.tag, error));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    FoundBuild build = {SELECT_INTEGER(index, QUERY_TAG_MOVE_OF_REQUEST, request->key)};
    if (!build.id) {
        TRY(reference_resolve(index, &reference, &build, error));
        const char *who = request->identity.name;
        TagMove move = {reference.name, reference.tag, build.id, "delete", who, request->key};
        tag_note_move(index, &move, 0, request->now);
        EXECUTE(index, QUERY_TAG_DELETE, move.name, move.tag);
        EXECUTE(index, QUERY_AUDIT_ADD, request->now, who, "delete tag",
                arena_format(&request->arena, "%s, which was on build %" PRId64, request->operand,
                             build.id));
    }
    reply_with_tag(request, reference.name, reference.tag, build.id);
    return transaction_commit(&transaction, error);
}

// Moves the tags of `submit --tag`, once the client has seen its build succeed. It is idempotent.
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
    TagMove move = {reference->name, reference->tag,         build.id,
                    "rollback",      request->identity.name, request->key};
    // A stage is the first step back.
    if (stage_find(index, move.name, move.tag, &request->arena).build) {
        stage_withdraw(index, &move, request->now);
        *target = build.id;
        return STATUS_OK;
    }
    int64_t current = tag_find(index, reference->name, reference->tag).move;
    SCOPED(Rows) earlier = SELECT(index, QUERY_TAG_EARLIER, current);
    if (!rows_next(&earlier) || !build_find(index, rows_integer(&earlier, 0), &build)) {
        return FAIL(error, STATUS_CONFLICT, "%s has no earlier build to roll back to",
                    request->operand);
    }
    TRY(build_check_ready(&build, error));
    move.build = build.id;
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
    {"POST", "/v1/models/{reference}/stage", handle_tag, SCOPE_SUBMIT, SMALL_BODY},
    {"POST", "/v1/models/{reference}/untag", handle_untag, SCOPE_SUBMIT, SMALL_BODY},
    {0},
};
