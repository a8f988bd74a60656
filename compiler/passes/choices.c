#include "compiler/passes/choices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *name_for(Graph *graph, const Node *node, const char *name) {
    return node ? node_name(graph->arena, name, node) : name;
}

static void note_work(Graph *graph, const Node *node) {
    PassChoices *choices = graph->choices;
    if (choices->work.count < choices->chooser.decisions.count) {
        PUSH(graph->arena, &choices->work, node ? (double)node_estimate(node) : 0);
    }
}

bool pass_choose_flag(Graph *graph, const Node *node, const char *name, bool guess) {
    if (!graph->choices) {
        return guess;
    }
    bool taken = choose_flag(&graph->choices->chooser, name_for(graph, node, name), guess);
    note_work(graph, node);
    return taken;
}

int64_t pass_choose_among(Graph *graph, const Node *node, const char *name, int64_t guess,
                          const int64_t *values, int count) {
    if (!graph->choices) {
        return guess;
    }
    int64_t taken =
        choose_among(&graph->choices->chooser, name_for(graph, node, name), guess, values, count);
    note_work(graph, node);
    return taken;
}

typedef struct {
    const char *setting;
    double promise;
} Alternative;

static int most_promising_first(const void *a, const void *b) {
    const Alternative *first = a;
    const Alternative *second = b;
    int order = (first->promise < second->promise) - (first->promise > second->promise);
    return order ? order : strcmp(first->setting, second->setting);
}

TextList pass_alternatives(const PassChoices *choices) {
    Arena *arena = choices->chooser.arena;
    // A decision about the whole graph often leaves a call's kernels as they are.
    double general_work = 1;
    FOR_EACH (work, choices->work) {
        general_work = fmax(general_work, *work / 4);
    }
    LIST(Alternative) found = {0};
    for (int i = 0; i < choices->work.count; i++) {
        const Decision *decision = &choices->chooser.decisions.items[i];
        FOR_EACH (other, decision->others) {
            const char *setting = arena_format(arena, "%s=%s", decision->taken.name, other->value);
            int place = 0;
            while (place < found.count && strcmp(found.items[place].setting, setting) != 0) {
                place++;
            }
            if (place == found.count) {
                PUSH(arena, &found, (Alternative){setting});
            }
            double work = choices->work.items[i];
            found.items[place].promise += (work > 0 ? work : general_work) / other->cost;
        }
    }
    if (found.items) {
        qsort(found.items, (size_t)found.count, sizeof *found.items, most_promising_first);
    }
    TextList settings = {0};
    FOR_EACH (alternative, found) {
        PUSH(arena, &settings, alternative->setting);
    }
    return settings;
}
