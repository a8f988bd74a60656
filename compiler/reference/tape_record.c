// Records a node's expressions as a tape.
#include <stdlib.h>

#include "compiler/reference/tape.h"

typedef struct {
    const Expr *expr;
    Slot slot;
    const Section *section;
} Part;

typedef struct {
    Graph *graph;
    Tape *tape;
    Part *parts; // all of the node's, sorted by id
    int part_count;
} Recorder;

static int compare_parts(const void *a, const void *b) {
    return ((const Part *)a)->expr->id - ((const Part *)b)->expr->id;
}

static Part *find_part(const Recorder *recorder, const Expr *expr) {
    Part key = {.expr = expr};
    return bsearch(&key, recorder->parts, (size_t)recorder->part_count, sizeof key, compare_parts);
}

static int reserve_slots(Tape *tape, int count) {
    tape->slot_count += count;
    return tape->slot_count - count;
}

static bool find_leaf_slot(const Tape *tape, const Expr *expr, Slot *slot) {
    int number = (int)expr->value;
    if (expr->op == OP_INDEX) {
        *slot = (Slot){tape->indices + number, -1};
    } else if (expr->op == OP_STEP) {
        *slot = (Slot){tape->steps + number, 0};
    } else if (expr->op == OP_STATE || expr->op == OP_ITEM) {
        *slot = (Slot){(expr->op == OP_STATE ? tape->states : tape->items) + number, -1};
    } else {
        return false;
    }
    return true;
}

static void record_part(Recorder *recorder, Section *section, const Expr *expr) {
    Tape *tape = recorder->tape;
    Arena *arena = recorder->graph->arena;
    Part *part = find_part(recorder, expr);
    if (expr->steps == 0 && !(expr->uses & (USES_STATE | USES_ITEM))) {
        section = &tape->initials;
    }
    if (part->section == section || find_leaf_slot(tape, expr, &part->slot)) {
        return;
    }
    Entry entry = {expr, {reserve_slots(tape, 1)}, NEW_ARRAY(arena, Slot, expr->count)};
    for (int i = 0; i < expr->count; i++) {
        entry.operands[i] = find_part(recorder, expr->operands[i])->slot;
        entry.result.mask |= entry.operands[i].mask;
    }
    if (expr->op == OP_READ || expr->op == OP_LOAD) {
        entry.input = tensor_list_include(arena, &tape->inputs, expr->tensor);
    }
    part->slot = entry.result;
    part->section = section;
    PUSH(arena, &section->entries, entry);
}

static void record_section(Recorder *recorder, Section *section, ExprList roots) {
    ExprList parts = {0};
    expr_list_parts(recorder->graph->pool, roots.items, roots.count, &parts);
    FOR_EACH (part, parts) {
        record_part(recorder, section, *part);
    }
    FOR_EACH (root, roots) {
        PUSH(recorder->graph->arena, &section->roots, find_part(recorder, *root)->slot);
    }
}

static void index_parts(Recorder *recorder, const ExprList *lists, int count) {
    Graph *graph = recorder->graph;
    ExprList roots = {0};
    for (int i = 0; i < count; i++) {
        FOR_EACH (root, lists[i]) {
            PUSH(graph->arena, &roots, *root);
        }
    }
    ExprList parts = {0};
    expr_list_parts(graph->pool, roots.items, roots.count, &parts);
    recorder->parts = NEW_ARRAY(graph->arena, Part, parts.count);
    FOR_EACH (part, parts) {
        recorder->parts[recorder->part_count++].expr = *part;
    }
    qsort(recorder->parts, (size_t)parts.count, sizeof(Part), compare_parts);
}

static bool is_leaf(const Expr *expr, Op op, int number) {
    return expr->op == op && expr->value == number;
}

static bool folds_are_independent(const Node *node) {
    for (int i = 0; i < node->folds.count; i++) {
        const Expr *next = node->folds.items[i].next;
        if (next->op < OP_ADD || next->count != 2) {
            return false;
        }
        int state = is_leaf(next->operands[1], OP_STATE, i);
        if (!is_leaf(next->operands[state], OP_STATE, i) ||
            !is_leaf(next->operands[!state], OP_ITEM, i)) {
            return false;
        }
    }
    return true;
}

Tape *tape_record(Graph *graph, Node *node) {
    Tape *tape = NEW(graph->arena, Tape);
    int states = node->kind == NODE_SCATTER ? node->results.count : node->folds.count;
    tape->node = node;
    tape->indices = reserve_slots(tape, node->domain.rank);
    tape->steps = reserve_slots(tape, node->steps.rank);
    tape->states = reserve_slots(tape, states);
    tape->items = reserve_slots(tape, states);
    tape->spare = reserve_slots(tape, states);
    tape->independent = folds_are_independent(node);

    enum { INITIALS, ITEMS, NEXTS, PLACES, VALUES, SECTION_COUNT };
    ExprList roots[SECTION_COUNT] = {[VALUES] = node->values};
    FOR_EACH (fold, node->folds) {
        PUSH(graph->arena, &roots[INITIALS], fold->initial);
        PUSH(graph->arena, &roots[NEXTS], fold->next);
        if (!node->ordered) {
            PUSH(graph->arena, &roots[ITEMS], fold->item);
        }
    }
    PUSH(graph->arena, &roots[PLACES], node->guard ? node->guard : expr_boolean(graph->pool, true));
    FOR_EACH (position, node->position) {
        PUSH(graph->arena, &roots[PLACES], *position);
    }
    Recorder recorder = {graph, tape};
    index_parts(&recorder, roots, SECTION_COUNT);
    Section *sections[] = {&tape->initials, &tape->fold_items, &tape->nexts, &tape->places,
                           &tape->values};
    for (int i = 0; i < SECTION_COUNT; i++) {
        record_section(&recorder, sections[i], roots[i]);
    }
    return tape;
}
