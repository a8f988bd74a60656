#include "tester/timings.h"

#include <string.h>

static const char *const OUTCOME_NAMES[] = {
    [OUTCOME_SEEN] = "seen", [OUTCOME_WON] = "won",       [OUTCOME_LOST] = "lost",
    [OUTCOME_BUSY] = "busy", [OUTCOME_FAILED] = "failed",
};

// A first timing must gain this much to be worth more of them.
static const double PROMISING_RATIO = 0.98;
static const double NOTABLE_SHARE = 0.02;

static Status read_timing(json_t *json, Arena *arena, Timing *timing, Error *error) {
    const char *outcome = OUTCOME_NAMES[OUTCOME_WON];
    int is_earlier = true;
    TRY(json_read(json, "a timing", error, "{s:s, s:F, s:F, s?s, s?i}", "schedule",
                  &timing->schedule, "default_ms", &timing->default_ms, "ms", &timing->ms,
                  "outcome", &outcome, "earlier", &is_earlier));
    timing->schedule = arena_format(arena, "%s", timing->schedule);
    timing->is_earlier = is_earlier;
    timing->outcome = OUTCOME_SEEN;
    while (timing->outcome < OUTCOME_FAILED &&
           strcmp(OUTCOME_NAMES[timing->outcome], outcome) != 0) {
        timing->outcome++;
    }
    return STATUS_OK;
}

Status subject_read_known(Subject *subject, json_t *known, bool again, Arena *arena, Error *error) {
    const json_t *timings = json_object_get(known, "timings");
    for (size_t i = 0; i < json_array_size(timings); i++) {
        Timing timing;
        TRY(read_timing(json_array_get(timings, i), arena, &timing, error));
        bool is_retried = timing.is_earlier && timing.outcome == OUTCOME_BUSY;
        timing.outcome = is_retried ? OUTCOME_SEEN : timing.outcome;
        PUSH(arena, &subject->timings, timing);
    }
    json_t *winner = json_object_get(known, "winner");
    if (json_is_object(winner)) {
        TRY(read_timing(winner, arena, &subject->winner, error));
        double share = json_number_value(json_object_get(winner, "share"));
        subject->is_settled = !again && subject->share <= (2 * share) + NOTABLE_SHARE;
    }
    // One that was imported has no timings here.
    const char *stored = subject->winner.schedule;
    if (stored && stored[0] && subject->timings.count == 0) {
        PUSH(arena, &subject->timings, subject->winner);
    }
    return STATUS_OK;
}

Timing *subject_find(const Subject *subject, const char *schedule) {
    FOR_EACH (timing, subject->timings) {
        if (strcmp(timing->schedule, schedule) == 0) {
            return timing;
        }
    }
    return NULL;
}

static json_t *json_of_timing(const Subject *subject, Timing timing) {
    return json_pack("{s:o, s:s, s:f, s:f}", "key", json_of_digest(&subject->key), "schedule",
                     timing.schedule, "default_ms", timing.default_ms, "ms", timing.ms);
}

json_t *subject_note(Subject *subject, Timing timing, Arena *arena) {
    Timing *known = subject_find(subject, timing.schedule);
    if (known) {
        *known = timing;
    } else {
        PUSH(arena, &subject->timings, timing);
    }
    json_t *json = json_of_timing(subject, timing);
    json_object_set_new(json, "outcome", json_string(OUTCOME_NAMES[timing.outcome]));
    return json;
}

static double ratio_of(const Timing *timing) {
    return timing->default_ms > 0 ? timing->ms / timing->default_ms : 1;
}

// Whether both cannot be taken.
static bool are_rivals(const Subject *subject, const Timing *a, const Timing *b) {
    return !subject->is_passes ||
           strncmp(a->schedule, b->schedule, strcspn(a->schedule, "=") + 1) == 0;
}

// Of two that are equal, the first beats the second.
static bool is_beaten(const Subject *subject, const Timing *timing) {
    FOR_EACH (other, subject->timings) {
        if (other->outcome == OUTCOME_WON && are_rivals(subject, timing, other) &&
            (other < timing ? ratio_of(other) <= ratio_of(timing)
                            : ratio_of(other) < ratio_of(timing))) {
            return true;
        }
    }
    return false;
}

const Timing *subject_contender(const Subject *subject) {
    const Timing *best = NULL;
    FOR_EACH (schedule, subject->own) {
        const Timing *timing = subject_find(subject, *schedule);
        if (timing && timing->outcome == OUTCOME_SEEN && ratio_of(timing) < PROMISING_RATIO &&
            !is_beaten(subject, timing) &&
            (!best || timing->default_ms - timing->ms > best->default_ms - best->ms)) {
            best = timing;
        }
    }
    return best;
}

Timing subject_best(const Subject *subject, Arena *arena) {
    if (subject->is_settled) {
        return subject->winner;
    }
    Timing best = {"", OUTCOME_WON};
    FOR_EACH (timing, subject->timings) {
        if (timing->outcome == OUTCOME_WON && !is_beaten(subject, timing)) {
            best.schedule = arena_format(arena, "%s%s%s", best.schedule,
                                         best.schedule[0] ? " " : "", timing->schedule);
            best.default_ms += timing->default_ms;
            best.ms += timing->ms;
        }
    }
    return best;
}

json_t *subject_winner_json(const Subject *subject, Timing winner) {
    json_t *json = json_of_timing(subject, winner);
    json_object_update_new(json,
                           json_pack("{s:s, s:f}", "name", subject->name, "share", subject->share));
    return json;
}
