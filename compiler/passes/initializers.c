// Moves the inputs, the weights and the work on weights alone to the front of the function. Blocks
// that did the same work, as the cases of one model do, then share it.
#include "compiler/passes/common_nodes.h"
#include "compiler/passes/passes.h"

typedef struct {
    Graph *graph;
    Block front;
    Tensor **shared; // by id: the tensor that stands for it, or NULL
    CommonNodes common;
    Rewriter rewriter;
} Mover;

static const Expr *load_shared(void *context, const Expr *expr) {
    Mover *mover = context;
    if (expr->op != OP_LOAD || !mover->shared[expr->tensor->id]) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    const Expr *address = expr_rewrite(&mover->rewriter, expr->operands[0]);
    return expr_load(mover->graph->pool, mover->shared[expr->tensor->id], address,
                     expr_rewrite(&mover->rewriter, expr->operands[1]));
}

static bool has_same_results(ExprPool *pool, const Node *a, const Node *b) {
    const Tensor *first = a->results.items[0];
    const Tensor *other = b->results.items[0];
    return first->padded == other->padded && tensor_bytes(pool, first) == tensor_bytes(pool, other);
}

// The node that is replaced stays, for the uses of it that are not loads.
static void share_if_repeated(Mover *mover, Node *node) {
    const Node *equal = common_nodes_find(&mover->common, node);
    if (!equal || !has_same_results(mover->graph->pool, node, equal)) {
        common_nodes_add(&mover->common, node, NULL);
        return;
    }
    for (int i = 0; i < node->results.count; i++) {
        mover->shared[node->results.items[i]->id] = equal->results.items[i];
    }
}

static bool move_if_fixed(void *context, Node *node) {
    Mover *mover = context;
    mover->rewriter = expr_rewriter(mover->graph->pool, load_shared, mover);
    node_rewrite(mover->graph, node, &mover->rewriter);
    if (node->fixed) {
        share_if_repeated(mover, node);
    }
    bool moves = node->fixed || node->kind == NODE_WEIGHT || node->kind == NODE_INPUT;
    if (moves) {
        PUSH(mover->graph->arena, &mover->front.nodes, node);
    }
    return !moves;
}

void pass_initializers(Graph *graph, const Target *target) {
    (void)target;
    remove_dead_nodes(graph);
    mark_fixed_nodes(graph);
    Mover mover = {graph, .shared = NEW_ARRAY(graph->arena, Tensor *, graph->tensor_count),
                   .common = common_nodes_start(graph)};
    visit_nodes(graph, move_if_fixed, &mover);
    FOR_EACH (node, graph->body.nodes) {
        PUSH(graph->arena, &mover.front.nodes, *node);
    }
    graph->body.nodes = mover.front.nodes;
    remove_dead_nodes(graph);
}
