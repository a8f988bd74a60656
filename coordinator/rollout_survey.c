#include "coordinator/rollout_survey.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/median.h"

// Less than this is the noise of a machine, whatever share of a quick call it is.
static const double LEAST_SLOWDOWN_MS = 0.1;

// The columns of QUERY_ROLLOUT_DEVICES.
enum {
    HARDWARE,
    OFFERS,
    DEVICE,
    ASKER,
    BUILD,
    COMING,
    BLAMED,
    ERROR_TEXT,
    HEARD,
    DUE,
    REQUESTS,
    LATENCY_MS,
    EARLIER_BUILD,
    EARLIER_MS,
};

typedef LIST(double) Latencies;

typedef struct {
    const char *hardware, *offers;
    int64_t devices, failing;
    const char *example; // of failure
    Latencies of_new, of_old;
    Latencies before; // of the devices that run the new build, when they ran the old one
} HardwareGroup;

typedef struct {
    const Rollout *rollout;
    Stage stage;
    double listening_since, now;
    Arena *arena;
    Survey survey;
} Surveyor;

static bool is_in_group(const Rows *row, const HardwareGroup *group) {
    return group->hardware && strcmp(group->hardware, rows_text(row, HARDWARE)) == 0 &&
           strcmp(group->offers, rows_text(row, OFFERS)) == 0;
}

static HardwareGroup group_of(const Rows *row, Arena *arena) {
    return (HardwareGroup){arena_format(arena, "%s", rows_text(row, HARDWARE)),
                           arena_format(arena, "%s", rows_text(row, OFFERS))};
}

// A device that was off before the stage began, and never had the build, says nothing about it.
static bool takes_part(const Surveyor *surveyor, const Rows *row) {
    const Rollout *rollout = surveyor->rollout;
    return stage_includes(&surveyor->stage, rollout->name, rollout->tag, rows_text(row, ASKER)) &&
           (rows_real(row, DUE) >= rollout->began || rows_integer(row, BUILD) == rollout->build ||
            rows_integer(row, COMING) == rollout->build);
}

// NULL if there is none.
static const char *find_failure(const Surveyor *surveyor, const Rows *row) {
    const Rollout *rollout = surveyor->rollout;
    const char *error = rows_text(row, ERROR_TEXT);
    double since = surveyor->listening_since;
    if (rows_integer(row, BLAMED) == rollout->build) {
        return error ? error : "it failed";
    }
    if (surveyor->now - fmax(rows_real(row, DUE), since) > rollout->plan.silence_seconds) {
        return "it stopped reporting";
    }
    if (rows_integer(row, BUILD) != rollout->build &&
        surveyor->now - fmax(rollout->began, since) > rollout->plan.update_seconds) {
        return error ? error : "it did not switch to the build in time";
    }
    return NULL;
}

static void note_latency(const Surveyor *surveyor, const Rows *row, bool is_member,
                         HardwareGroup *group) {
    const Rollout *rollout = surveyor->rollout;
    int64_t build = rows_integer(row, BUILD);
    if (rows_integer(row, REQUESTS) < FEWEST_TIMED_REQUESTS) {
        return;
    }
    if (build == rollout->earlier) {
        PUSH(surveyor->arena, &group->of_old, rows_real(row, LATENCY_MS));
    } else if (build == rollout->build && is_member) {
        PUSH(surveyor->arena, &group->of_new, rows_real(row, LATENCY_MS));
        if (rows_integer(row, EARLIER_BUILD) == rollout->earlier) {
            PUSH(surveyor->arena, &group->before, rows_real(row, EARLIER_MS));
        }
    }
}

static void count_member(Surveyor *surveyor, const Rows *row, HardwareGroup *group) {
    Survey *survey = &surveyor->survey;
    survey->devices++;
    group->devices++;
    const char *failure = find_failure(surveyor, row);
    if (failure) {
        if (group->failing++ == 0) {
            group->example =
                arena_format(surveyor->arena, "%s: %s", rows_text(row, DEVICE), failure);
        }
    } else if (rows_integer(row, BUILD) != surveyor->rollout->build) {
        survey->waiting++;
    } else {
        survey->updated++;
        survey->unheard += rows_real(row, HEARD) < surveyor->rollout->called;
    }
}

static double median(const Latencies *list) {
    return sort_for_median(list->items, list->count);
}

static void judge_group(Surveyor *surveyor, const HardwareGroup *group) {
    const RolloutPlan *plan = &surveyor->rollout->plan;
    Survey *survey = &surveyor->survey;
    if (100 * (double)group->failing > plan->max_failures_percent * (double)group->devices) {
        survey->fault = arena_format(
            surveyor->arena, "it failed on %" PRId64 " of %" PRId64 " devices with %s. %s",
            group->failing, group->devices, group->hardware, group->example);
    }
    // Devices that have always been the slow ones are no reason to halt.
    double old_ms = fmax(median(&group->of_old), median(&group->before));
    double new_ms = median(&group->of_new);
    if (old_ms > 0 && new_ms > old_ms * (1 + (plan->max_slowdown_percent / 100)) &&
        new_ms > old_ms + LEAST_SLOWDOWN_MS) {
        survey->slowness = arena_format(
            surveyor->arena, "it is slower on %s: a request takes %.3g ms, against %.3g ms",
            group->hardware, new_ms, old_ms);
    }
}

Survey rollout_survey(Database *index, const Rollout *rollout, double listening_since, double now,
                      Arena *arena) {
    Surveyor surveyor = {rollout, stage_find(index, rollout->name, rollout->tag, arena),
                         listening_since, now, arena};
    SCOPED(Rows)
    rows = SELECT(index, QUERY_ROLLOUT_DEVICES, rollout->name, rollout->tag, rollout->created,
                  rollout->plan.reports_from);
    HardwareGroup group = {0};
    while (rows_next(&rows)) {
        if (!is_in_group(&rows, &group)) {
            judge_group(&surveyor, &group);
            group = group_of(&rows, arena);
        }
        bool is_member = takes_part(&surveyor, &rows);
        note_latency(&surveyor, &rows, is_member, &group);
        if (is_member) {
            count_member(&surveyor, &rows, &group);
        }
    }
    judge_group(&surveyor, &group);
    return surveyor.survey;
}

typedef struct {
    HardwareGroup group;
    double rank; // the lowest is chosen
    const char *asker;
} Canary;

bool rollout_choose_canaries(Database *index, const Rollout *rollout, Stage *stage, double now,
                             Arena *arena) {
    LIST(Canary) canaries = {0};
    SCOPED(Rows)
    rows = SELECT(index, QUERY_ROLLOUT_DEVICES, rollout->name, rollout->tag,
                  now - rollout->plan.silence_seconds, rollout->plan.reports_from);
    while (rows_next(&rows)) {
        if (canaries.count == 0 || !is_in_group(&rows, &canaries.items[canaries.count - 1].group)) {
            PUSH(arena, &canaries, (Canary){group_of(&rows, arena), INFINITY});
        }
        // One that is connected, and among those, one that is in the stage or would be soonest.
        const char *asker = rows_text(&rows, ASKER);
        double rank = stage_includes(stage, rollout->name, rollout->tag, asker)
                          ? 0
                          : stage_place(rollout->name, rollout->tag, asker);
        rank += rows_real(&rows, DUE) < now ? 100 : 0;
        Canary *canary = &canaries.items[canaries.count - 1];
        if (rank < canary->rank) {
            *canary = (Canary){canary->group, rank, arena_format(arena, "%s", asker)};
        }
    }
    SCOPED(Buffer) lots = {0};
    buffer_format(&lots, "%s", stage->canaries);
    FOR_EACH (canary, canaries) {
        if (!stage_includes(stage, rollout->name, rollout->tag, canary->asker)) {
            buffer_format(&lots, "%s%.*s", lots.size ? "," : "", LOT_DIGITS, canary->asker);
        }
    }
    stage->canaries = arena_format(arena, "%s", buffer_text(&lots));
    return canaries.count > 0;
}
