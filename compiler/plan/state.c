#include "compiler/plan/state.h"

// By the number of an input.
typedef struct {
    int result; // negative if it has none
    int axis;
    bool awaits_checks;
    bool needed; // its elements are read after some were overwritten, so the result must be a copy
} Pair;

typedef struct {
    Graph *graph;
    const StoragePlan *storage;
    int input_count;
    Pair *pairs;
    int *donors; // by the number of a result: that of its input, or -1
} Finder;

static void pair_up(const Finder *finder, const Storage *input, Storage *made, int axis) {
    const Storage *result = storage_resolve(made);
    if (result->kind == PLAN_BUFFER_RESULT && storage_needs_memory(made) &&
        finder->pairs[input->port].result < 0 && finder->donors[result->port] < 0) {
        finder->pairs[input->port] = (Pair){result->port, axis};
        finder->donors[result->port] = input->port;
    }
}

// `live` has, for each input, whether it is used later.
static void note_use(const Finder *finder, const Tensor *tensor, bool *live) {
    const Storage *storage = storage_of(finder->storage, tensor);
    if (storage && storage->kind == PLAN_BUFFER_INPUT) {
        live[storage->port] = true;
    }
}

static void note_overwrite(const Finder *finder, const Node *node, const Tensor *tensor,
                           const bool *live) {
    const Storage *storage = storage_of(finder->storage, tensor);
    int input = storage->kind == PLAN_BUFFER_RESULT ? finder->donors[storage->port] : -1;
    if (input >= 0) {
        finder->pairs[input].awaits_checks |= !node->guards_position;
        finder->pairs[input].needed |= live[input];
    }
}

static void walk_back(const Finder *finder, const Block *block, bool *live);

// Only one block of a case runs, so what one reads does not hold up another.
static void walk_blocks(const Finder *finder, const Node *node, bool *live) {
    Arena *arena = finder->graph->arena;
    size_t bytes = (size_t)finder->input_count * sizeof *live;
    const bool *after = arena_copy(arena, live, bytes);
    FOR_EACH (block, node->blocks) {
        if (*block) {
            bool *own = arena_copy(arena, after, bytes);
            walk_back(finder, *block, own);
            for (int i = 0; i < finder->input_count; i++) {
                live[i] |= own[i];
            }
        }
    }
}

static void walk_back(const Finder *finder, const Block *block, bool *live) {
    FOR_EACH (yield, block->yields) {
        note_use(finder, *yield, live);
    }
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        Node *node = block->nodes.items[i];
        if (node->blocks.count) {
            walk_blocks(finder, node, live);
        }
        ExprList parts = node_parts(finder->graph, node);
        FOR_EACH (part, parts) {
            if ((*part)->tensor) {
                note_use(finder, (*part)->tensor, live);
            }
        }
        if ((node->kind == NODE_SCATTER && !node->appends) || node->kind == NODE_WHILE) {
            FOR_EACH (result, node->results) {
                note_overwrite(finder, node, *result, live);
            }
        }
        // Operands are copied before the node writes anything, and an alias reads nothing.
        for (int k = 0; node->kind != NODE_ALIAS && k < node->operands.count; k++) {
            note_use(finder, node->operands.items[k], live);
        }
    }
}

static void find_pairs(const Finder *finder) {
    const StoragePlan *storage = finder->storage;
    // What has spare room is in no other pair, even if its own comes to nothing.
    FOR_EACH (state, finder->graph->states) {
        int input = storage_of(storage, (*state)->input)->port;
        finder->pairs[input] = (Pair){(*state)->result, (*state)->axis};
        finder->donors[(*state)->result] = input;
    }
    FOR_EACH (copy, storage->input_copies) {
        pair_up(finder, copy->from, copy->to, PLAN_NO_AXIS);
    }
}

void states_find(Graph *graph, const StoragePlan *storage, TensorList inputs, Plan *plan) {
    Finder finder = {graph, storage, inputs.count, NEW_ARRAY(graph->arena, Pair, inputs.count),
                     NEW_ARRAY(graph->arena, int, graph->results.count)};
    for (int i = 0; i < inputs.count; i++) {
        storage_of(storage, inputs.items[i])->port = i;
        finder.pairs[i].result = -1;
    }
    for (int i = 0; i < graph->results.count; i++) {
        storage->of_result[i]->port = i;
        finder.donors[i] = -1;
    }
    find_pairs(&finder);
    bool *live = NEW_ARRAY(graph->arena, bool, inputs.count);
    FOR_EACH (result, graph->results) {
        note_use(&finder, result->tensor, live);
    }
    walk_back(&finder, &graph->body, live);
    for (int i = 0; i < inputs.count; i++) {
        const Pair *pair = &finder.pairs[i];
        if (pair->result >= 0 && !pair->needed) {
            Storage *input = storage_of(storage, inputs.items[i]);
            input->heir = storage->of_result[pair->result];
            input->state = plan->states.count;
            PUSH(graph->arena, &plan->states,
                 (PlanState){i, pair->result, pair->axis, .awaits_checks = pair->awaits_checks});
        }
    }
}
