#include "coordinator/publish.h"

#include <stdlib.h>
#include <string.h>

#include "artifacts/recipe.h"
#include "coordinator/followers.h"
#include "coordinator/queue.h"
#include "coordinator/tuned_plans.h"

static Status add_function(Database *index, Arena *arena, const Rows *plan, ManifestTarget *target,
                           Error *error) {
    ManifestFunction function = {.name = arena_format(arena, "%s", rows_text(plan, 1)),
                                 .plan = rows_digest(plan, 3),
                                 .demands = target_least(&target->target)};
    SCOPED(Rows) variants = SELECT(index, QUERY_SHARD_VARIANTS, rows_integer(plan, 2));
    while (rows_next(&variants)) {
        Target demands;
        TRY(target_parse(rows_text(&variants, 1), &demands, error));
        function.demands = target_union(&function.demands, &demands);
        PUSH(arena, &function.variants, rows_digest(&variants, 0));
    }
    target->demands = target_union(&target->demands, &function.demands);
    PUSH(arena, &target->functions, function);
    return STATUS_OK;
}

// The plans of one target come together.
static Status read_targets(Database *index, int64_t id, Arena *arena, Manifest *manifest,
                           Error *error) {
    SCOPED(Rows) plans = SELECT(index, QUERY_PLANS_TO_PUBLISH, id);
    ManifestTarget *target = NULL;
    while (rows_next(&plans)) {
        const char *hardware = rows_text(&plans, 4);
        if (!target || strcmp(target_text(&target->target).text, rows_text(&plans, 0)) != 0 ||
            strcmp(target->hardware ? target->hardware : "", hardware) != 0) {
            ManifestTarget added = {.hardware =
                                        hardware[0] ? arena_format(arena, "%s", hardware) : NULL};
            TRY(target_parse(rows_text(&plans, 0), &added.target, error));
            added.demands = target_least(&added.target);
            PUSH(arena, &manifest->targets, added);
            target = &manifest->targets.items[manifest->targets.count - 1];
        }
        TRY(add_function(index, arena, &plans, target, error));
    }
    return STATUS_OK;
}

Status publish_read_weights(Database *index, const Digest *list, Arena *arena,
                            ManifestWeights *weights, Error *error) {
    SCOPED(Buffer) text = {0};
    TRY(blob_get(index, list, &text, error));
    SCOPED(Json) json = NULL;
    TRY(json_parse(buffer_bytes(&text), "the list of weights", &json, error));
    return json_read_weights(arena, json, weights, error);
}

// Each of a build's recipes has the same.
static Status read_quantization(Database *index, int64_t id, Arena *arena, Manifest *manifest,
                                Error *error) {
    SCOPED(Rows) recipes = SELECT(index, QUERY_RECIPES_OF_BUILD, id);
    Recipe recipe = {0};
    if (rows_next(&recipes)) {
        Digest digest = rows_digest(&recipes, 1);
        Bytes bytes;
        TRY(blob_keep(index, &digest, arena, &bytes, error));
        TRY(recipe_decode(arena, bytes, &recipe, error));
    }
    manifest->quantization = recipe.quantization;
    return STATUS_OK;
}

static Status read_manifest(Database *index, int64_t id, Arena *arena, Manifest *manifest,
                            Error *error) {
    SCOPED(Rows) build = SELECT(index, QUERY_BUILD_TO_PUBLISH, id);
    if (!rows_next(&build)) {
        return FAIL(error, STATUS_NOT_FOUND, "the build was deleted");
    }
    manifest->name = id < 0 ? TRIAL_NAME : arena_format(arena, "%s", rows_text(&build, 0));
    manifest->build = llabs(id);
    manifest->source = rows_digest(&build, 1);
    manifest->compiler = rows_digest(&build, 2);
    SCOPED(Json) lines = json_loads(rows_text(&build, 4), 0, NULL);
    TRY(json_read_lines(arena, lines, &manifest->lines, error));

    Digest list = rows_digest(&build, 3);
    TRY(publish_read_weights(index, &list, arena, &manifest->weights, error));
    TRY(read_quantization(index, id, arena, manifest, error));
    return read_targets(index, id, arena, manifest, error);
}

Status publish_move_tags(Database *index, int64_t build, bool by_client, double now, Error *error) {
    SCOPED(Arena) arena = {0};
    SCOPED(Rows) tagging = SELECT(index, QUERY_BUILD_TAGGING, build);
    if (!rows_next(&tagging) || (rows_integer(&tagging, 3) != 0) != by_client) {
        return STATUS_OK;
    }
    TagMove move = {arena_format(&arena, "%s", rows_text(&tagging, 0)), NULL, build, "submit",
                    arena_format(&arena, "%s", rows_text(&tagging, 1))};
    bool force = rows_integer(&tagging, 2);
    Rows_release(&tagging);
    LIST(TagMove) moves = {0};
    SCOPED(Rows) tags = SELECT(index, QUERY_TAGS_WANTED, build);
    while (rows_next(&tags)) {
        move.tag = arena_format(&arena, "%s", rows_text(&tags, 0));
        TRY(force ? STATUS_OK : followers_check_move(index, &move, error));
        PUSH(&arena, &moves, move);
    }
    FOR_EACH (wanted, moves) {
        TagPlace place = tag_find(index, wanted->name, wanted->tag);
        if (place.build != build) {
            tag_move(index, wanted, place.move, now);
        }
    }
    EXECUTE(index, QUERY_BUILD_SET_TAGGING, build, force, false);
    return STATUS_OK;
}

static Status publish(Coordinator *coordinator, Database *index, int64_t build, double now,
                      Error *error) {
    SCOPED(Arena) arena = {0};
    Manifest manifest = {0};
    TRY(read_manifest(index, build, &arena, &manifest, error));
    const Signer *signer = NULL;
    TRY(coordinator_signer(coordinator, index, &signer, error));
    signing_key_note(index, signer);
    SCOPED(Buffer) bytes = {0};
    TRY(manifest_encode(&manifest, signer, &bytes, error));
    Digest digest;
    TRY(blob_put_plain(index, buffer_bytes(&bytes), now, &digest, error));
    EXECUTE(index, QUERY_BUILD_END, build, "ready", now, NO_TEXT, &digest);
    // With no client to hear of it, a refusal fails the build.
    if (publish_move_tags(index, build, false, now, error) != STATUS_OK) {
        EXECUTE(index, QUERY_BUILD_UNPUBLISH, build);
        return error->status;
    }
    return STATUS_OK;
}

// A named build has one, and so does a trial.
static bool has_manifest(Database *index, int64_t build) {
    SCOPED(Rows) rows = SELECT(index, QUERY_BUILD_TO_PUBLISH, build);
    return rows_next(&rows);
}

static Status finish_build(Coordinator *coordinator, Database *index, int64_t build, Error *error) {
    bool named = build > 0;
    TransactionKind kind = named ? TRANSACTION_DURABLE : TRANSACTION_WRITE;
    SCOPED(Transaction) transaction = transaction_begin(index, kind);
    if (SELECT_INTEGER(index, QUERY_BUILD_DRAINED, coordinator->owner) != build) {
        return database_status(index, error);
    }
    // What was a cache hit when the build began may have been found damaged since.
    queue_plan_build(index, build);
    Status status = named ? tuned_plans_add(index, build, time_now(), error) : STATUS_OK;
    bool waits = status == STATUS_OK && SELECT_INTEGER(index, QUERY_BUILD_WAITS, build);
    if (status == STATUS_OK && !waits && has_manifest(index, build)) {
        status = publish(coordinator, index, build, time_now(), error);
    } else if (status == STATUS_OK && !waits) {
        EXECUTE(index, QUERY_BUILD_END, build, "ready", time_now(), NO_TEXT, NO_DIGEST);
    }
    if (status != STATUS_OK) {
        queue_abort_build(index, build, "failed", error, time_now());
    }
    TRY(transaction_commit(&transaction, error));
    if (waits) {
        coordinator_announce_work(coordinator);
        return STATUS_OK;
    }
    peers_notify(&coordinator->peers, EVENT_BUILDS);
    coordinator_log(coordinator, status == STATUS_OK ? "build ready" : "build failed",
                    json_pack("{s:I}", "build", (json_int_t)build));
    return STATUS_OK;
}

Status publish_drained_builds(Coordinator *coordinator, Database *index, Error *error) {
    for (;;) {
        int64_t build = SELECT_INTEGER(index, QUERY_BUILD_DRAINED, coordinator->owner);
        if (!build) {
            return database_status(index, error);
        }
        TRY(finish_build(coordinator, index, build, error));
    }
}
