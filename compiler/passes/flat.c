// What passes need to add reads and nodes to a graph that is already flattened.
#include "compiler/passes/passes.h"

typedef struct {
    ExprPool *pool;
    const Expr *guard;
    Rewriter rewriter;
} Guarder;

static const Expr *add_guard(void *context, const Expr *expr) {
    Guarder *guarder = context;
    if (expr->op != OP_LOAD) {
        return NULL;
    }
    const Expr *address = expr_rewrite(&guarder->rewriter, expr->operands[0]);
    const Expr *guard = expr_rewrite(&guarder->rewriter, expr->operands[1]);
    return expr_load(guarder->pool, expr->tensor, address,
                     expr_and(guarder->pool, guard, guarder->guard));
}

const Expr *expr_guard_loads(ExprPool *pool, const Expr *expr, const Expr *guard) {
    Guarder guarder = {pool, guard};
    guarder.rewriter = expr_rewriter(pool, add_guard, &guarder);
    return expr_rewrite(&guarder.rewriter, expr);
}

Tensor *add_flat_map(Graph *graph, Shape domain, const Expr *value) {
    ExprPool *pool = graph->pool;
    Tensor *result = graph_map(graph, domain, value);
    Node *node = result->node;
    node->guard = expr_boolean(pool, true);
    PUSH(graph->arena, &node->position,
         shape_address(pool, domain, shape_counters(pool, OP_INDEX, domain)));
    node->fixed = expr_is_constant(shape_count(pool, domain)) && !(value->uses & USES_SYMBOL) &&
                  expr_is_fixed(pool, value);
    normalize_dimensions(graph, node);
    return result;
}
