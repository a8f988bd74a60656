// The routes that start a rollout, and list them.
#include <inttypes.h>
#include <string.h>

#include "coordinator/followers.h"
#include "coordinator/request.h"
#include "coordinator/rollout_survey.h"

enum { LISTED_ROLLOUTS = 100 };

static Status check_tag(Database *index, const Rollout *rollout, Error *error) {
    const char *name = rollout->name;
    const char *tag = rollout->tag;
    if (!rollout->earlier) {
        return FAIL(error, STATUS_NOT_FOUND,
                    "%s has no tag %s, so a rollout would have no build to go back to: create the "
                    "tag first, with `croft tag`",
                    name, tag);
    }
    if (rollout->earlier == rollout->build) {
        return FAIL(error, STATUS_CONFLICT, "%s:%s is on build %" PRId64 " already", name, tag,
                    rollout->build);
    }
    return SELECT_INTEGER(index, QUERY_ROLLOUT_OF_TAG, name, tag)
               ? FAIL(error, STATUS_CONFLICT,
                      "a rollout of %s:%s is running: wait for it, or cancel it with `croft "
                      "rollback %s:%s`",
                      name, tag, name, tag)
               : STATUS_OK;
}

// Devices that were given the build by hand keep it.
static Stage first_stage(Request *request, Rollout *rollout) {
    RolloutPlan *plan = &rollout->plan;
    Stage stage = stage_find(request->index, rollout->name, rollout->tag, &request->arena);
    if (stage.build != rollout->build) {
        stage = (Stage){rollout->build, 0, "", ""};
    }
    while (plan->shares[0] < stage.share) {
        memmove(plan->shares, plan->shares + 1, (size_t)--plan->share_count * sizeof(double));
    }
    stage.share = plan->shares[0];
    return stage;
}

static Status start(Request *request, Rollout *rollout, bool force, Error *error) {
    Database *index = request->index;
    TRY(check_tag(index, rollout, error));
    TagMove move = {rollout->name, rollout->tag, rollout->build, "rollout", request->identity.name};
    TRY(force ? STATUS_OK : followers_check_move(index, &move, error));
    Stage stage = first_stage(request, rollout);
    TRY(stage_read_labels(json_object_get(request->body.json, "labels"), &request->arena, &stage,
                          error));
    if (!rollout_choose_canaries(index, rollout, &stage, request->now, &request->arena)) {
        return FAIL(
            error, STATUS_CONFLICT,
            "no device%s follows %s:%s with `croft pull --watch` or `croft host`, so nothing "
            "would report on a rollout: start one, or move the tag with `croft tag`",
            strcmp(rollout->plan.reports_from, "[]") == 0 ? "" : " with a token of --reports-from",
            move.name, move.tag);
    }
    stage_set(index, &move, &stage, request->now);
    SCOPED(Json) plan = rollout_plan_json(&rollout->plan);
    const char *text = NULL;
    TRY(json_to_text(&request->arena, plan, &text, error));
    EXECUTE(index, QUERY_ROLLOUT_ADD, move.name, move.tag, move.build, rollout->earlier, text,
            move.who, request->now, request->key);
    rollout->id = database_last_row(index);
    return STATUS_OK;
}

static Status handle_rollout(Request *request, Error *error) {
    Rollout rollout = {0};
    int force = 0;
    TRY(json_read(request->body.json, "the request", error, "{s:s, s?b}", "tag", &rollout.tag,
                  "force", &force));
    TRY(name_check("tag", rollout.tag, error));
    TRY(access_check_tag(&request->identity, rollout.tag, error));
    TRY(rollout_plan_read(request->body.json, &rollout.plan, error));
    Database *index = request->index;
    TRY(heartbeats_write(&request->coordinator->heartbeats, index, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    FoundBuild build;
    TRY(build_resolve(index, request->operand, &build, error));
    TRY(build_check_ready(&build, error));
    rollout.name = build.name;
    rollout.build = build.id;
    rollout.earlier = tag_find(index, build.name, rollout.tag).build;
    rollout.id = SELECT_INTEGER(index, QUERY_ROLLOUT_OF_REQUEST, request->key);
    TRY(rollout.id ? STATUS_OK : start(request, &rollout, force, error));
    SCOPED(Rows)
    row = SELECT(index, QUERY_ROLLOUT_LIST, rollout.id, NO_TEXT, NO_TEXT, request->identity.prefix,
                 1);
    request->reply.json = rows_next_json(&row);
    Rows_release(&row);
    return transaction_commit(&transaction, error);
}

static Status handle_rollouts(Request *request, Error *error) {
    double id = 0;
    TRY(request_query_number(request, "rollout", 1, 1e15, &id, error));
    const char *name = NULL;
    TRY(request_query_model(request, &name, error));
    request->reply.json = rows_json_list(SELECT(request->index, QUERY_ROLLOUT_LIST, (int64_t)id,
                                                name, request_query(request, "tag"),
                                                request->identity.prefix, LISTED_ROLLOUTS));
    return STATUS_OK;
}

const Route ROLLOUTS_ROUTES[] = {
    {"POST", "/v1/models/{reference}/rollout", handle_rollout, SCOPE_SUBMIT, SMALL_BODY},
    {"GET", "/v1/rollouts", handle_rollouts, SCOPE_READ, .filters = true},
    {0},
};
