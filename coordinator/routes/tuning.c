// What a runner asks of the farm while it tunes, and the farm's winners. The runners search and
// judge; the farm compiles their trials and keeps what they found.
#include <string.h>

#include "coordinator/names.h"
#include "coordinator/queue.h"
#include "coordinator/testing.h"
#include "coordinator/tuned_plans.h"

enum { SCHEDULE_LIMIT_BYTES = 1 << 20 };

typedef struct {
    HeldRun run;
    TargetText target;
} Tuner;

static Status read_target(const char *text, TargetText *spelled, Error *error) {
    Target target;
    TRY(target_parse(text, &target, error));
    *spelled = target_text(&target);
    return STATUS_OK;
}

static Status find_tuner(Request *request, Tuner *tuner, Error *error) {
    const char *target = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s}", "target", &target));
    TRY(read_target(target, &tuner->target, error));
    TRY(run_require_held(request, &tuner->run, error));
    return tuner->run.tunes ? STATUS_OK
                            : FAIL(error, STATUS_CONFLICT,
                                   "this run belongs to `croft test`, and not to `croft tune`");
}

// A trial has the build's source and weights, for one target, with the runner's schedules in one
// function.
static Status add_trial(Request *request, const Tuner *tuner, int64_t *trial, Error *error) {
    const char *function = NULL;
    json_t *listed = NULL;
    TRY(json_read(request->body.json, "the trial", error, "{s:s, s:o}", "function", &function,
                  "schedules", &listed));
    RecipeSchedules schedules;
    TRY(json_read_schedules(&request->arena, listed, &schedules, error));
    Database *index = request->index;
    Coordinator *coordinator = request->coordinator;
    Manifest manifest;
    TRY(build_read_manifest(index, tuner->run.build, &request->arena, &manifest, error));
    Digest compiler = coordinator_choose_compiler(coordinator, index);
    *trial = queue_add_unnamed_build(index, &compiler, coordinator->owner, &manifest.source,
                                     request->now);
    EXECUTE(index, QUERY_TRIAL_INHERIT, *trial, tuner->run.build);
    SCOPED(Rows) recipes = SELECT(index, QUERY_RECIPES_OF_BUILD, tuner->run.build);
    for (int position = 0; rows_next(&recipes); position++) {
        Digest general = rows_digest(&recipes, 1);
        Digest recipe = general;
        if (strcmp(rows_text(&recipes, 0), function) == 0) {
            TRY(tuned_recipe_put(index, &general, schedules, request->now, &recipe, error));
        }
        EXECUTE(index, QUERY_PLAN_ADD, *trial, position, tuner->target.text, rows_text(&recipes, 0),
                &recipe);
    }
    queue_plan_build(index, *trial);
    return STATUS_OK;
}

static Status handle_trial(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    Tuner tuner = {0};
    int64_t trial = 0;
    TRY(find_tuner(request, &tuner, error));
    TRY(add_trial(request, &tuner, &trial, error));
    request->coordinator->had_builds = true;
    TRY(transaction_commit(&transaction, error));
    coordinator_announce_work(request->coordinator);
    json_object_set_new(request->reply.json, "build", json_integer(trial));
    return STATUS_OK;
}

// Checks what timings and winners have in common.
static Status read_timed(json_t *json, const char *what, Digest *key, Error *error) {
    const char *schedule = NULL;
    double default_ms = 0;
    double ms = 0;
    TRY(json_read(json, what, error, "{s:s, s:F, s:F}", "schedule", &schedule, "default_ms",
                  &default_ms, "ms", &ms));
    TRY(text_check("a schedule", schedule, SCHEDULE_LIMIT_BYTES, error));
    return default_ms >= 0 && ms >= 0
               ? json_read_digest(json_object_get(json, "key"), key, error)
               : FAIL(error, STATUS_INVALID, "the times of %s cannot be negative", what);
}

static Status check_key(const Request *request, const Digest *key, Error *error) {
    return access_has_code(request->index, &request->identity, key)
               ? STATUS_OK
               : FAIL(error, STATUS_FORBIDDEN, "no build of %s has the kernel %s",
                      request->identity.prefix, digest_text(key).text);
}

static Status put_timing(Request *request, const Tuner *tuner, json_t *timing, Error *error) {
    Digest key;
    const char *text = NULL;
    TRY(read_timed(timing, "a timing", &key, error));
    TRY(check_key(request, &key, error));
    TRY(json_read(timing, "a timing", error, "{s:s}", "outcome", &text));
    TRY(name_check("timing's outcome", text, error));
    TRY(json_to_text(&request->arena, timing, &text, error));
    EXECUTE(request->index, QUERY_TIMING_PUT, &key, tuner->target.text, tuner->run.hardware,
            tuner->run.test, text);
    return STATUS_OK;
}

static Status put_winner(Request *request, json_t *winner, Error *error) {
    Digest key;
    const char *name = NULL;
    const char *hardware = NULL;
    const char *text = NULL;
    TRY(read_timed(winner, "a winner", &key, error));
    TRY(check_key(request, &key, error));
    TRY(json_read(winner, "a winner", error, "{s:s, s:s, s:s, s:F}", "name", &name, "hardware",
                  &hardware, "target", &text, "share", &(double){0}));
    TRY(text_check("a kernel's name", name, TEXT_LIMIT_BYTES, error));
    TRY(text_check("a winner's hardware", hardware, TEXT_LIMIT_BYTES, error));
    const char *schedule = json_string_value(json_object_get(winner, "schedule"));
    if (!hardware[0] || (schedule[0] && !strchr(schedule, '='))) {
        return FAIL(
            error, STATUS_INVALID,
            "a winner needs a \"hardware\", and its \"schedule\" must be a list of NAME=VALUE");
    }
    TargetText target;
    TRY(read_target(text, &target, error));
    json_object_set_new(winner, "target", json_string(target.text));
    TRY(json_to_text(&request->arena, winner, &text, error));
    EXECUTE(request->index, QUERY_WINNER_PUT, &key, text, request->now);
    return STATUS_OK;
}

static Status add_known(Request *request, const Tuner *tuner, const json_t *keys, Error *error) {
    json_t *known = json_array();
    json_object_set_new(request->reply.json, "known", known);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        Digest key;
        TRY(json_read_digest(json_array_get(keys, i), &key, error));
        TRY(check_key(request, &key, error));
        const char *hardware = tuner->run.hardware;
        SCOPED(Rows)
        winner = SELECT(request->index, QUERY_WINNERS, &key, tuner->target.text, hardware);
        json_t *timings = rows_json_list(SELECT(request->index, QUERY_TIMINGS_OF_KEY, &key,
                                                tuner->target.text, hardware, tuner->run.test));
        json_array_append_new(
            known, json_pack("{s:o, s:o?}", "timings", timings, "winner", rows_next_json(&winner)));
    }
    return STATUS_OK;
}

// Stores the runner's timings, winners and report, and replies with what is known of its keys.
static Status handle_timings(Request *request, Error *error) {
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    Tuner tuner = {0};
    TRY(find_tuner(request, &tuner, error));
    const json_t *json = request->body.json;
    const json_t *timings = json_object_get(json, "timings");
    for (size_t i = 0; i < json_array_size(timings); i++) {
        TRY(put_timing(request, &tuner, json_array_get(timings, i), error));
    }
    const json_t *winners = json_object_get(json, "winners");
    for (size_t i = 0; i < json_array_size(winners); i++) {
        json_t *winner = json_array_get(winners, i);
        json_object_update_new(winner, json_pack("{s:s, s:s}", "hardware", tuner.run.hardware,
                                                 "target", tuner.target.text));
        TRY(put_winner(request, winner, error));
    }
    const char *report = NULL;
    TRY(json_to_text(&request->arena, json_object_get(json, "report"), &report, error));
    EXECUTE(request->index, QUERY_RUN_SET_REPORT, tuner.run.id, report);
    TRY(add_known(request, &tuner, json_object_get(json, "keys"), error));
    return transaction_commit(&transaction, error);
}

static Status handle_list_winners(Request *request, Error *error) {
    SCOPED(Json)
    all = rows_json_list(SELECT(request->index, QUERY_WINNERS, NO_DIGEST, NO_TEXT, NO_TEXT));
    request->reply.json = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *winner = json_array_get(all, i);
        Digest key;
        TRY(json_read_digest(json_object_get(winner, "key"), &key, error));
        if (access_has_code(request->index, &request->identity, &key)) {
            json_array_append(request->reply.json, winner);
        }
    }
    return database_status(request->index, error);
}

static Status handle_import_winners(Request *request, Error *error) {
    TRY(json_read(request->body.json, "the request", error, "{s:[]}", "winners"));
    const json_t *winners = json_object_get(request->body.json, "winners");
    size_t count = json_array_size(winners);
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_DURABLE);
    for (size_t i = 0; i < count; i++) {
        if (put_winner(request, json_array_get(winners, i), error) != STATUS_OK) {
            return error_prefix(error, "item %zu", i + 1);
        }
    }
    EXECUTE(request->index, QUERY_AUDIT_ADD, request->now, request->identity.name, "import winners",
            arena_format(&request->arena, "%zu", count));
    request->reply.json = json_pack("{s:I}", "imported", (json_int_t)count);
    return transaction_commit(&transaction, error);
}

const Route TUNING_ROUTES[] = {
    {"POST", "/v1/runs/{run}/trials", handle_trial, SCOPE_RUN, MEDIUM_BODY, .filters = true},
    {"POST", "/v1/runs/{run}/timings", handle_timings, SCOPE_RUN, MEDIUM_BODY, .filters = true},
    {"GET", "/v1/winners", handle_list_winners, SCOPE_READ, .filters = true},
    {"POST", "/v1/winners", handle_import_winners, SCOPE_SUBMIT, LARGE_BODY},
    {0},
};
