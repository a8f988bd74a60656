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

Status tunable_read_known(Tunable *tunable, json_t *known, bool again, Arena *arena, Error *error) {
    const json_t *timings = json_object_get(known, "timings");
    for (size_t i = 0; i < json_array_size(timings); i++) {
        Timing timing;
        TRY(read_timing(json_array_get(timings, i), arena, &timing, error));
        bool is_retried = timing.is_earlier && timing.outcome == OUTCOME_BUSY;
        timing.outcome = is_retried ? OUTCOME_SEEN : timing.outcome;
        PUSH(arena, &tunable->timings, timing);
    }
    json_t *winner = json_object_get(known, "winner");
    if (json_is_object(winner)) {
        TRY(read_timing(winner, arena, &tunable->winner, error));
        double share = json_number_value(json_object_get(winner, "share"));
        tunable->is_settled = !again && tunable->share <= (2 * share) + NOTABLE_SHARE;
    }
    // One that was imported has no timings here.
    const char *stored = tunable->winner.schedule;
    if (stored && stored[0] && tunable->timings.count == 0) {
        PUSH(arena, &tunable->timings, tunable->winner);
    }
    return STATUS_OK;
}

Timing *tunable_find(const Tunable *tunable, const char *schedule) {
    FOR_EACH (timing, tunable->timings) {
        if (strcmp(timing->schedule, schedule) == 0) {
            return timing;
        }
    }
    return NULL;
}

static json_t *json_of_timing(const Tunable *tunable, Timing timing) {
    return json_pack("{s:o, s:s, s:f, s:f}", "key", json_of_digest(&tunable->key), "schedule",
                     timing.schedule, "default_ms", timing.default_ms, "ms", timing.ms);
}

json_t *tunable_note(Tunable *tunable, Timing timing, Arena *arena) {
    Timing *known = tunable_find(tunable, timing.schedule);
    if (known) {
        *known = timing;
    } else {
        PUSH(arena, &tunable->timings, timing);
    }
    json_t *json = json_of_timing(tunable, timing);
    json_object_set_new(json, "outcome", json_string(OUTCOME_NAMES[timing.outcome]));
    return json;
}

static double ratio_of(const Timing *timing) {
    return timing->default_ms > 0 ? timing->ms / timing->default_ms : 1;
}

// Whether both cannot be taken.
static bool are_rivals(const Tunable *tunable, const Timing *a, const Timing *b) {
    return !tunable->is_passes ||
           strncmp(a->schedule, b->schedule, strcspn(a->schedule, "=") + 1) == 0;
}

// Of two that are equal, the first beats the second.
static bool is_beaten(const Tunable *tunable, const Timing *timing) {
    FOR_EACH (other, tunable->timings) {
        if (other->outcome == OUTCOME_WON && are_rivals(tunable, timing, other) &&
            (other < timing ? ratio_of(other) <= ratio_of(timing)
                            : ratio_of(other) < ratio_of(timing))) {
            return true;
        }
    }
    return false;
}

const Timing *tunable_contender(const Tunable *tunable) {
    const Timing *best = NULL;
    FOR_EACH (schedule, tunable->own) {
        const Timing *timing = tunable_find(tunable, *schedule);
        if (timing && timing->outcome == OUTCOME_SEEN && ratio_of(timing) < PROMISING_RATIO &&
            !is_beaten(tunable, timing) &&
            (!best || timing->default_ms - timing->ms > best->default_ms - best->ms)) {
            best = timing;
        }
    }
    return best;
}

Timing tunable_best(const Tunable *tunable, Arena *arena) {
    if (tunable->is_settled) {
        return tunable->winner;
    }
    Timing best = {"", OUTCOME_WON};
    FOR_EACH (timing, tunable->timings) {
        if (timing->outcome == OUTCOME_WON && !is_beaten(tunable, timing)) {
            best.schedule = arena_format(arena, "%s%s%s", best.schedule,
                                         best.schedule[0] ? " " : "", timing->schedule);
            best.default_ms += timing->default_ms;
            best.ms += timing->ms;
        }
    }
    return best;
}

json_t *tunable_winner_json(const Tunable *tunable, Timing winner) {
    json_t *json = json_of_timing(tunable, winner);
    json_object_update_new(json,
                           json_pack("{s:s, s:f}", "name", tunable->name, "share", tunable->share));
    return json;
}
