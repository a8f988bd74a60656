#include "coordinator/rollouts.h"

#include <inttypes.h>
#include <math.h>

#include "coordinator/long_poll.h"
#include "coordinator/rollout_survey.h"

static const double WRITE_SECONDS = 5;
static const double SHORTEST_LOOK_GAP_SECONDS = 0.25;
static const double LOOK_GAP_FACTOR = 20; // times as long as the last look took
// A longer gap between rounds means that the process was paused, or that the clock jumped.
static const double LONGEST_ROUND_SECONDS = 5;

static Status read_shares(const json_t *shares, RolloutPlan *plan, Error *error) {
    size_t count = json_array_size(shares);
    bool is_valid = count > 0 && count <= STAGE_LIMIT;
    double last = -1;
    for (size_t i = 0; is_valid && i < count; i++) {
        const json_t *share = json_array_get(shares, i);
        plan->shares[i] = json_number_value(share);
        is_valid = json_is_number(share) && plan->shares[i] >= 0 && plan->shares[i] > last;
        last = plan->shares[i];
    }
    plan->share_count = (int)count;
    return is_valid && last == 100
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "a rollout's stages must be up to %d increasing percentages that end at 100",
                      STAGE_LIMIT);
}

static Status read_token_names(json_t *json, RolloutPlan *plan, Error *error) {
    TRY(json_read(json, "the rollout", error, "{s?[]}", "reports_from"));
    const json_t *names = json_object_get(json, "reports_from");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        TRY(name_check("token's name", name ? name : "", error));
    }
    SCOPED(Buffer) text = {0};
    TRY(names ? json_append(names, &text, error) : STATUS_OK);
    TRY(text_check("the list of --reports-from", buffer_text(&text), sizeof plan->reports_from - 1,
                   error));
    snprintf(plan->reports_from, sizeof plan->reports_from, "%s",
             names ? buffer_text(&text) : "[]");
    return STATUS_OK;
}

Status rollout_plan_read(json_t *json, RolloutPlan *plan, Error *error) {
    json_t *shares = NULL;
    TRY(json_read(json, "the rollout", error, "{s:o, s:F, s:F, s:F, s:F, s:F}", "shares", &shares,
                  "soak_seconds", &plan->soak_seconds, "silence_seconds", &plan->silence_seconds,
                  "update_seconds", &plan->update_seconds, "max_failures_percent",
                  &plan->max_failures_percent, "max_slowdown_percent",
                  &plan->max_slowdown_percent));
    if (plan->soak_seconds < 0 || plan->silence_seconds < 1 || plan->update_seconds < 1 ||
        plan->max_failures_percent < 0 || plan->max_slowdown_percent < 0) {
        return FAIL(error, STATUS_INVALID,
                    "a rollout's limits cannot be negative, and silence_seconds and update_seconds "
                    "must be at least 1");
    }
    TRY(read_token_names(json, plan, error));
    return read_shares(shares, plan, error);
}

json_t *rollout_plan_json(const RolloutPlan *plan) {
    json_t *shares = json_array();
    for (int i = 0; i < plan->share_count; i++) {
        json_array_append_new(shares, json_real(plan->shares[i]));
    }
    return json_pack("{s:o, s:o, s:f, s:f, s:f, s:f, s:f}", "shares", shares, "reports_from",
                     json_loads(plan->reports_from, 0, NULL), "soak_seconds", plan->soak_seconds,
                     "silence_seconds", plan->silence_seconds, "update_seconds",
                     plan->update_seconds, "max_failures_percent", plan->max_failures_percent,
                     "max_slowdown_percent", plan->max_slowdown_percent);
}

typedef struct {
    Coordinator *coordinator;
    Database *index;
    Arena *arena;
    double listening_since, now;
} Check;

// From a row of QUERY_ROLLOUTS_RUNNING.
static Status read_rollout(const Rows *row, Arena *arena, Rollout *rollout, Error *error) {
    *rollout = (Rollout){.id = rows_integer(row, 0),
                         .name = arena_format(arena, "%s", rows_text(row, 1)),
                         .tag = arena_format(arena, "%s", rows_text(row, 2)),
                         .build = rows_integer(row, 3),
                         .earlier = rows_integer(row, 4),
                         .stage = (int)rows_integer(row, 6),
                         .who = arena_format(arena, "%s", rows_text(row, 7)),
                         .created = rows_real(row, 8),
                         .began = rows_real(row, 9),
                         .settled = rows_real(row, 10),
                         .called = rows_real(row, 11),
                         .devices = rows_integer(row, 12),
                         .updated = rows_integer(row, 13)};
    SCOPED(Json) plan = NULL;
    TRY(json_parse(bytes_of_text(rows_text(row, 5)), "a rollout's plan", &plan, error));
    return rollout_plan_read(plan, &rollout->plan, error);
}

static void halt(const Check *check, const Rollout *rollout, const char *reason) {
    TagMove move = {rollout->name, rollout->tag, rollout->earlier, "halt", rollout->who};
    EXECUTE(check->index, QUERY_ROLLOUT_END, move.name, move.tag, "halted", reason, check->now);
    tag_note_move(check->index, &move, 0, check->now);
    tag_audit(check->index, &move,
              arena_format(check->arena, " again, since build %" PRId64 " was halted at %g%%: %s",
                           rollout->build, rollout->plan.shares[rollout->stage], reason),
              check->now);
}

static void step(const Check *check, const Rollout *rollout) {
    Database *index = check->index;
    TagMove move = {rollout->name, rollout->tag, rollout->build, "rollout", rollout->who};
    if (rollout->stage + 1 >= rollout->plan.share_count) {
        tag_move(index, &move, tag_find(index, move.name, move.tag).move, check->now);
        return;
    }
    Stage stage = stage_find(index, move.name, move.tag, check->arena);
    stage.share = rollout->plan.shares[rollout->stage + 1];
    rollout_choose_canaries(index, rollout, &stage, check->now, check->arena);
    stage_set(index, &move, &stage, check->now);
    EXECUTE(index, QUERY_ROLLOUT_STEP, rollout->id, check->now);
}

// What comes of a survey. It may set the times of `rollout`.
typedef struct {
    const char *halts_for;
    bool steps;
} Verdict;

static Verdict decide(const Check *check, const Survey *survey, Rollout *rollout) {
    const RolloutPlan *plan = &rollout->plan;
    if (survey->fault) {
        return (Verdict){survey->fault};
    }
    if (survey->updated == 0) {
        double waited = check->now - fmax(rollout->began, check->listening_since);
        return (Verdict){waited > plan->update_seconds ? "no device switched to it in time" : NULL};
    }
    if (survey->waiting > 0) {
        return (Verdict){0};
    }
    if (rollout->settled == 0) {
        rollout->settled = check->now;
    } else if (rollout->called < rollout->settled) {
        bool has_soaked = check->now >= rollout->settled + plan->soak_seconds;
        rollout->called = has_soaked ? check->now : rollout->called;
    } else if (survey->unheard == 0) {
        return (Verdict){survey->slowness, !survey->slowness};
    }
    return (Verdict){0};
}

static Status advance(const Check *check, const Rollout *before, Error *error) {
    Database *index = check->index;
    Rollout rollout = *before;
    Survey survey =
        rollout_survey(index, &rollout, check->listening_since, check->now, check->arena);
    TRY(database_status(index, error));
    Verdict verdict = decide(check, &survey, &rollout);
    bool moves = verdict.halts_for || verdict.steps;
    if (!moves && rollout.settled == before->settled && rollout.called == before->called &&
        survey.devices == before->devices && survey.updated == before->updated) {
        return STATUS_OK;
    }
    SCOPED(Transaction)
    transaction = transaction_begin(index, moves ? TRANSACTION_DURABLE : TRANSACTION_WRITE);
    // Someone may have moved the tag meanwhile.
    if (!EXECUTE(index, QUERY_ROLLOUT_NOTE, rollout.id, rollout.stage, rollout.settled,
                 rollout.called, survey.devices, survey.updated)) {
        return database_status(index, error);
    }
    if (verdict.halts_for) {
        halt(check, &rollout, verdict.halts_for);
    } else if (verdict.steps) {
        step(check, &rollout);
    }
    TRY(transaction_commit(&transaction, error));
    if (moves) {
        coordinator_log(check->coordinator, verdict.steps ? "stage passed" : "rollout halted",
                        json_pack("{s:s, s:s, s:I, s:f, s:s*}", "name", rollout.name, "tag",
                                  rollout.tag, "build", (json_int_t)rollout.build, "share",
                                  rollout.plan.shares[rollout.stage], "reason", verdict.halts_for));
    }
    return STATUS_OK;
}

static Status check_rollouts(FleetWatch *watch, const Check *check, double clock, Error *error) {
    LIST(Rollout) rollouts = {0};
    SCOPED(Rows) rows = SELECT(check->index, QUERY_ROLLOUTS_RUNNING);
    while (rows_next(&rows)) {
        Rollout rollout;
        TRY(read_rollout(&rows, check->arena, &rollout, error));
        PUSH(check->arena, &rollouts, rollout);
    }
    if (rollouts.count > 0 || clock >= watch->write_at) {
        watch->write_at = clock + WRITE_SECONDS;
        if (heartbeats_write(&check->coordinator->heartbeats, check->index, error) != STATUS_OK) {
            watch->listening_since = check->now + LONGEST_WAIT_SECONDS;
            return error->status;
        }
    }
    FOR_EACH (rollout, rollouts) {
        TRY(advance(check, rollout, error));
    }
    return STATUS_OK;
}

// Any process may have moved a tag.
static void wake_followers(FleetWatch *watch, Coordinator *coordinator, Database *index) {
    SCOPED(Rows) rows = SELECT(index, QUERY_FLEET_NEWS);
    Digest news = rows_next(&rows) ? digest_of(rows_bytes(&rows, 0)) : watch->news;
    if (!digest_equal(&news, &watch->news)) {
        watch->news = news;
        peers_notify(&coordinator->peers, EVENT_TAGS);
        peers_notify(&coordinator->peers, EVENT_BUILDS);
    }
}

void fleet_watch_round(FleetWatch *watch, Coordinator *coordinator, Database *index, double clock,
                       double now) {
    if (clock - watch->last_clock > LONGEST_ROUND_SECONDS ||
        fabs(now - watch->last_now) > LONGEST_ROUND_SECONDS) {
        watch->listening_since = now;
    }
    watch->last_clock = clock;
    watch->last_now = now;
    if (clock >= watch->look_at) {
        SCOPED(Arena) arena = {0};
        Check check = {coordinator, index, &arena, watch->listening_since, now};
        Error error;
        Status status =
            database_outcome(index, check_rollouts(watch, &check, clock, &error), &error);
        if (status != STATUS_OK && status != watch->last_status) {
            coordinator_log(coordinator, "watching the fleet failed",
                            json_pack("{s:o}", "message", json_of_text(error.message)));
        }
        watch->last_status = status;
        double seconds = LOOK_GAP_FACTOR * (stopwatch_seconds() - clock);
        watch->look_at = clock + fmin(fmax(seconds, SHORTEST_LOOK_GAP_SECONDS), WRITE_SECONDS);
    }
    wake_followers(watch, coordinator, index);
}
