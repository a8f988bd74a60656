// A best-first search of the tree of decisions. A candidate's children each change one decision
// that comes after the last which it changed, so no path is taken twice.
#include "compiler/schedule/alternatives.h"

#include <string.h>

enum {
    PRINTED_ALTERNATIVES = 32,
    TRIES_FOR_EACH = 8, // since some candidates are refused, or were found already
};

// The neighbours of another machine's choice wait this much longer than the target's own.
static const double OTHER_MACHINE_COST = 0.1;

typedef struct {
    int machine;      // as in a Chooser
    Settings changes; // of its parent, to which `change` is added
    Setting change;   // none if its name is NULL
    int first_open;   // the first decision that its children may change
    double cost;
    bool tried;
} Candidate;

typedef struct {
    const Executable *executable;
    const Target *target;
    Arena *arena;
    LIST(Candidate) candidates;
    LIST(const char *) seen; // whole records
    Alternatives found;
} Search;

static bool is_new(Search *search, const Settings *record) {
    const char *text = settings_text(search->arena, record);
    FOR_EACH (seen, search->seen) {
        if (strcmp(*seen, text) == 0) {
            return false;
        }
    }
    PUSH(search->arena, &search->seen, text);
    return true;
}

static void add_children(Search *search, const Candidate *parent, const Chooser *chooser) {
    double cost = parent->cost + (parent->machine && !parent->change.name ? OTHER_MACHINE_COST : 0);
    for (int i = parent->first_open; i < chooser->decisions.count; i++) {
        const Decision *decision = &chooser->decisions.items[i];
        FOR_EACH (other, decision->others) {
            PUSH(search->arena, &search->candidates,
                 (Candidate){parent->machine,
                             chooser->given,
                             {decision->taken.name, other->value},
                             i + 1,
                             cost + other->cost});
        }
    }
}

// Returns how many machine models there are.
static int try_candidate(Search *search, Candidate candidate) {
    Chooser chooser = {search->arena, .machine = candidate.machine};
    FOR_EACH (change, candidate.changes) {
        PUSH(search->arena, &chooser.given, *change);
    }
    if (candidate.change.name) {
        PUSH(search->arena, &chooser.given, candidate.change);
    }
    schedule_choose(search->executable, search->target, &chooser);
    Settings record = decisions_record(search->arena, &chooser.decisions, true);
    if (!is_new(search, &record)) {
        return chooser.machines;
    }
    add_children(search, &candidate, &chooser);
    if (candidate.machine) {
        // As a stored record is, it is checked against the target's own model.
        chooser = (Chooser){search->arena, record};
        schedule_choose(search->executable, search->target, &chooser);
    }
    if (!chooser.refusal) {
        PUSH(search->arena, &search->found, chooser.decisions);
    }
    return chooser.machines;
}

static Candidate *cheapest_untried(const Search *search) {
    Candidate *best = NULL;
    FOR_EACH (candidate, search->candidates) {
        best = !candidate->tried && (!best || candidate->cost < best->cost) ? candidate : best;
    }
    return best;
}

Alternatives alternatives_list(const Executable *executable, const Target *target, int most) {
    Search search = {executable, target, executable->graph->arena};
    int machines = try_candidate(&search, (Candidate){0});
    for (int machine = 1; machine <= machines; machine++) {
        PUSH(search.arena, &search.candidates, (Candidate){machine});
    }
    for (int tries = 0; search.found.count < most && tries < TRIES_FOR_EACH * search.found.count;
         tries++) {
        Candidate *next = cheapest_untried(&search);
        if (!next) {
            break;
        }
        next->tried = true;
        try_candidate(&search, *next);
    }
    return search.found;
}

Status alternatives_print(const Executable *executable, const Target *target, Buffer *text,
                          Error *error) {
    Arena *arena = executable->graph->arena;
    Schedule schedule;
    TRY(schedule_plan(executable, target, executable->schedule, &schedule, error));
    Settings record = decisions_record(arena, &schedule.decisions, true);
    buffer_format(text, "schedule %s\n", settings_text(arena, &record));
    Alternatives alternatives = alternatives_list(executable, target, 1 + PRINTED_ALTERNATIVES);
    for (int i = 1; i < alternatives.count; i++) {
        record = decisions_record(arena, &alternatives.items[i], false);
        buffer_format(text, "alternative %s\n", settings_text(arena, &record));
    }
    return buffer_status(text, error);
}
