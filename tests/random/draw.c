#include "tests/random/draw.h"

#include "compiler/passes/choices.h"
#include "compiler/schedule/alternatives.h"

enum { FIRST_ALTERNATIVES = 16 };

// Goes through the decisions in order and changes some, which may bring others about.
static Settings draw_decisions(Draw *draw, const Executable *executable) {
    int odds = 1 + random_below(&draw->random, 4);
    Chooser taken = {draw->arena};
    schedule_choose(executable, draw->target, &taken);
    for (int i = 0; i < taken.decisions.count; i++) {
        const Decision *decision = &taken.decisions.items[i];
        if (!decision->others.count || random_below(&draw->random, odds + 1) > 0) {
            continue;
        }
        Option other = decision->others.items[random_below(&draw->random, decision->others.count)];
        Chooser trial = {draw->arena, decisions_record(draw->arena, &taken.decisions, false)};
        PUSH(draw->arena, &trial.given, (Setting){decision->taken.name, other.value});
        schedule_choose(executable, draw->target, &trial);
        taken = trial.refusal ? taken : trial;
    }
    return decisions_record(draw->arena, &taken.decisions, false);
}

// One of those that a tuner would time first, where the other machine models' choices are.
static Settings draw_listed(Draw *draw, const Executable *executable) {
    int most = 2 + random_below(&draw->random, 1 + random_below(&draw->random, FIRST_ALTERNATIVES));
    Alternatives listed = alternatives_list(executable, draw->target, most);
    return decisions_record(draw->arena, &listed.items[listed.count - 1], false);
}

static const char *draw_record(void *context, Bytes text) {
    Draw *draw = context;
    Executable executable;
    Error error;
    if (executable_parse(draw->arena, text, &executable, &error) != STATUS_OK) {
        return NULL; // the compiler says why
    }
    Settings settings = random_below(&draw->random, 4) ? draw_decisions(draw, &executable)
                                                       : draw_listed(draw, &executable);
    const char *record = settings_text(draw->arena, &settings);
    PUSH(draw->arena, &draw->records, record);
    return record;
}

Status draw_passes(Draw *draw, Graph *twin, Graph *graph, Error *error) {
    twin->choices = NEW(draw->arena, PassChoices);
    graph->choices = NEW(draw->arena, PassChoices);
    twin->choices->chooser.arena = graph->choices->chooser.arena = draw->arena;
    TRY(compiler_shard(twin, draw->target, NULL, NULL, &(Shard){0}, error));
    Settings *given = &graph->choices->chooser.given;
    FOR_EACH (decision, twin->choices->chooser.decisions) {
        int drawn = random_below(&draw->random, decision->others.count + 1);
        if (drawn < decision->others.count && !settings_find(given, decision->taken.name)) {
            PUSH(draw->arena, given,
                 (Setting){decision->taken.name, decision->others.items[drawn].value});
        }
    }
    PUSH(draw->arena, &draw->records, settings_text(draw->arena, given));
    return STATUS_OK;
}

StoredSchedules draw_schedules(Draw *draw) {
    return (StoredSchedules){draw_record, draw};
}
