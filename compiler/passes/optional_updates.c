#include "compiler/passes/optional_updates.h"

#include "compiler/passes/passes.h"

typedef struct {
    Graph *graph;
    TensorList outside, inside;
    Rewriter rewriter;
} Redirection;

static void redirect_list(const Redirection *redirection, TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        int place = tensor_list_find(&redirection->outside, *tensor);
        *tensor = place < 0 ? *tensor : redirection->inside.items[place];
    }
}

static const Expr *redirect_read(void *context, const Expr *expr) {
    Redirection *redirection = context;
    int place = expr->op == OP_READ ? tensor_list_find(&redirection->outside, expr->tensor) : -1;
    if (place < 0) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < expr->count; i++) {
        position[i] = expr_rewrite(&redirection->rewriter, expr->operands[i]);
    }
    return expr_read(redirection->graph->pool, redirection->inside.items[place], position);
}

static bool has_scatter(const Block *block) {
    bool found = false;
    for (int i = 0; block && i < block->nodes.count; i++) {
        found |= block->nodes.items[i]->kind == NODE_SCATTER;
        FOR_EACH (inner, block->nodes.items[i]->blocks) {
            found |= has_scatter(*inner);
        }
    }
    return found;
}

static void redirect_block(Redirection *redirection, Block *block) {
    FOR_EACH (each, block->nodes) {
        Node *node = *each;
        redirection->rewriter = expr_rewriter(redirection->graph->pool, redirect_read, redirection);
        node_rewrite(redirection->graph, node, &redirection->rewriter);
        redirect_list(redirection, &node->operands);
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                redirect_block(redirection, *inner);
            }
        }
    }
    redirect_list(redirection, &block->yields);
}

static bool keeps_shapes(const Node *node, const Block *block) {
    for (int i = 0; i < node->results.count; i++) {
        if (!shape_equal(node->results.items[i]->shape, block->yields.items[i]->shape)) {
            return false;
        }
    }
    return true;
}

bool loop_over_optional_update(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    if (node->kind != NODE_CASE || node->blocks.count != 2 || node->values.count) {
        return false;
    }
    bool first_runs = node->blocks.items[0]->nodes.count > 0;
    Block *idle = node->blocks.items[first_runs];
    Block *update = node->blocks.items[!first_runs];
    if (idle->nodes.count || update->rare || !keeps_shapes(node, idle) ||
        !keeps_shapes(node, update) || !has_scatter(update)) {
        return false;
    }
    FOR_EACH (tensor, idle->yields) {
        PUSH(graph->arena, &update->parameters,
             graph_tensor(graph, (*tensor)->type, (*tensor)->shape));
    }
    redirect_block(&(Redirection){graph, idle->yields, update->parameters}, update);
    node->kind = NODE_WHILE;
    node->operands = idle->yields;
    node->blocks.items[0] = NULL;
    node->blocks.items[1] = update;
    node->size = expr_select(pool, expr_binary(pool, OP_EQUAL, node->size, expr_size(pool, 0)),
                             expr_size(pool, first_runs), expr_size(pool, !first_runs));
    node->symbol = graph_symbol(graph, 0, 0);
    return true;
}
