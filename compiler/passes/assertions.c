// An assertion in a loop costs the host a step in each turn, and keeps the loop from being one
// kernel. Most are settled by an earlier one, or are the same in every turn.
#include "compiler/passes/passes.h"

enum { MOST_COMPARED = 64 };

// By how much a < b holds, or NULL for any other guard.
static const Expr *margin_of(ExprPool *pool, const Expr *guard) {
    return guard->op == OP_LESS && guard->operands[0]->type == ELEMENT_INDEX
               ? expr_subtract(pool, guard->operands[1], guard->operands[0])
               : NULL;
}

static bool is_implied(ExprPool *pool, const ExprList *known, const Expr *guard) {
    const Expr *margin = margin_of(pool, guard);
    for (int i = known->count - 1; i >= 0 && i >= known->count - MOST_COMPARED; i--) {
        const Expr *other = margin ? margin_of(pool, known->items[i]) : NULL;
        if (known->items[i] == guard || (other && expr_subtract(pool, margin, other)->min >= 0)) {
            return true;
        }
    }
    return false;
}

static void drop_implied(Graph *graph, Block *block, ExprList *known, bool in_loop) {
    int known_outside = known->count;
    int kept = 0;
    FOR_EACH (each, block->nodes) {
        Node *node = *each;
        if (node->kind == NODE_ASSERT) {
            if (in_loop && is_implied(graph->pool, known, node->guard)) {
                continue;
            }
            PUSH(graph->arena, known, node->guard);
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                drop_implied(graph, *inner, known, in_loop || node->kind == NODE_WHILE);
            }
        }
        block->nodes.items[kept++] = node;
    }
    block->nodes.count = kept;
    known->count = known_outside;
}

static bool mentions(Graph *graph, Node *assertion, const ExprList *symbols) {
    ExprList parts = node_parts(graph, assertion);
    FOR_EACH (part, parts) {
        for (int i = 0; (*part)->op == OP_SYMBOL && i < symbols->count; i++) {
            if (*part == symbols->items[i]) {
                return true;
            }
        }
    }
    return false;
}

static bool hoist_invariants(void *context, Node *loop) {
    Graph *graph = context;
    if (loop->kind != NODE_WHILE || loop->blocks.items[0]) {
        return true;
    }
    Block *body = loop->blocks.items[1];
    const Expr *never_runs = expr_less(graph->pool, loop->size, expr_size(graph->pool, 1));
    ExprList varying = {0};
    PUSH(graph->arena, &varying, loop->symbol);
    int kept = 0;
    FOR_EACH (each, body->nodes) {
        Node *node = *each;
        if (node->kind == NODE_ASSERT && !mentions(graph, node, &varying)) {
            node->guard = expr_binary(graph->pool, OP_OR, never_runs, node->guard);
            PUSH(graph->arena, &graph->block->nodes, node);
            continue;
        }
        if (node->symbol) {
            PUSH(graph->arena, &varying, node->symbol);
        }
        for (int i = 0; node->kind == NODE_CASE && i < node->values.count; i++) {
            PUSH(graph->arena, &varying, node->values.items[i]);
        }
        body->nodes.items[kept++] = node;
    }
    body->nodes.count = kept;
    return true;
}

void move_assertions_out_of_loops(Graph *graph) {
    drop_implied(graph, &graph->body, &(ExprList){0}, false);
    visit_nodes(graph, hoist_invariants, graph);
}
