// What is known of each thing that can be tuned, as the farm keeps it.
#pragma once

#include "artifacts/message.h"

typedef enum {
    OUTCOME_SEEN,   // it was timed once, which proves nothing
    OUTCOME_WON,    // it was timed again, in pairs: see tester/pairs.h
    OUTCOME_LOST,   // the same
    OUTCOME_BUSY,   // other work disturbed those pairs
    OUTCOME_FAILED, // it crashed, hung or gave other results
} Outcome;

typedef struct {
    const char *schedule;
    Outcome outcome;
    double default_ms, ms; // in one call of the model
    bool is_earlier;       // than this tuning
} Timing;

// An executable, or the decisions of the passes. Each timing of the latter changes one decision.
typedef struct {
    Digest key;
    const char *name;
    bool is_passes;
    double share; // of the model's time
    LIST(Timing) timings;
    Timing winner;    // that is stored; its schedule is NULL if there is none
    bool is_settled;  // so that is to be used, and nothing timed
    TextList untried; // the alternatives that are this runner's to try, best guess first
    TextList own;     // all that are this runner's
} Tunable;

// Takes in what the farm knows. It is settled unless it now matters much more than when it was
// tuned, or the user asks `again`.
Status tunable_read_known(Tunable *tunable, json_t *known, bool again, Arena *arena, Error *error);
Timing *tunable_find(const Tunable *tunable, const char *schedule);
// Returns it as the farm takes it.
json_t *tunable_note(Tunable *tunable, Timing timing, Arena *arena);
// The most promising of this runner's that were seen once and may beat what has won, or NULL.
const Timing *tunable_contender(const Tunable *tunable);
// The stored winner if it is settled, and otherwise the best that has won. Its schedule is "" if
// that is the cost model's.
Timing tunable_best(const Tunable *tunable, Arena *arena);
json_t *tunable_winner_json(const Tunable *tunable, Timing winner);
