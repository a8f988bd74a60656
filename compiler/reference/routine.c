#include "compiler/reference/routine.h"

typedef struct {
    Graph *graph;
    // By tensor: the routine that defines it, and the list that will drop it.
    Routine **owners;
    TensorList **dead_lists;
} Preparer;

// A routine being prepared, and the list that will drop the tensors last used where it now stands.
typedef struct Scope {
    Routine *routine;
    TensorList *current;
    const struct Scope *outer;
} Scope;

static void note_uses(Preparer *preparer, const Scope *scope, TensorList tensors) {
    FOR_EACH (tensor, tensors) {
        const Scope *owner = scope;
        while (owner && owner->routine != preparer->owners[(*tensor)->id]) {
            owner = owner->outer;
        }
        if (owner) {
            preparer->dead_lists[(*tensor)->id] = owner->current;
        }
    }
}

static void note_definitions(Preparer *preparer, const Scope *scope, TensorList tensors) {
    FOR_EACH (tensor, tensors) {
        preparer->owners[(*tensor)->id] = scope->routine;
        preparer->dead_lists[(*tensor)->id] = scope->current;
    }
}

static void schedule_drops(Preparer *preparer, TensorList tensors) {
    FOR_EACH (tensor, tensors) {
        PUSH(preparer->graph->arena, preparer->dead_lists[(*tensor)->id], *tensor);
    }
}

static void prepare_routine(Preparer *preparer, const Scope *outer, Routine *routine,
                            const Block *block);

static void prepare_task(Preparer *preparer, const Scope *scope, Task *task, Node *node) {
    Arena *arena = preparer->graph->arena;
    task->node = node;
    note_uses(preparer, scope, node->operands);
    if (node->kind == NODE_COMPUTE || node->kind == NODE_SCATTER) {
        task->tape = tape_record(preparer->graph, node);
        TensorList inputs = task->tape->inputs;
        task->views = NEW_ARRAY(arena, TensorView, inputs.count + node->results.count);
        note_uses(preparer, scope, inputs);
    }
    task->routines = NEW_ARRAY(arena, Routine, node->blocks.count);
    for (int i = 0; i < node->blocks.count; i++) {
        if (node->blocks.items[i]) {
            prepare_routine(preparer, scope, &task->routines[i], node->blocks.items[i]);
        }
    }
    note_definitions(preparer, scope, node->results);
}

static void prepare_routine(Preparer *preparer, const Scope *outer, Routine *routine,
                            const Block *block) {
    Arena *arena = preparer->graph->arena;
    Scope scope = {routine, &routine->kept, outer};
    routine->block = block;
    routine->tasks = NEW_ARRAY(arena, Task, block->nodes.count);
    routine->carried = NEW_ARRAY(arena, Storage *, block->parameters.count + block->yields.count);
    note_definitions(preparer, &scope, block->parameters);
    for (int i = 0; i < block->nodes.count; i++) {
        scope.current = &routine->tasks[i].dead;
        prepare_task(preparer, &scope, &routine->tasks[i], block->nodes.items[i]);
    }
    scope.current = &routine->kept;
    note_uses(preparer, &scope, block->yields);
    schedule_drops(preparer, block->parameters);
    FOR_EACH (node, block->nodes) {
        schedule_drops(preparer, (*node)->results);
    }
}

void routine_prepare(Graph *graph, const Block *block, Routine *routine) {
    Preparer preparer = {graph, NEW_ARRAY(graph->arena, Routine *, graph->tensor_count),
                         NEW_ARRAY(graph->arena, TensorList *, graph->tensor_count)};
    prepare_routine(&preparer, NULL, routine, block);
}
