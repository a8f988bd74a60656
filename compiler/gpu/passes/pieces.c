// A contraction with few tiles leaves most of a GPU idle. Its longest step dimension is cut into
// equal pieces, which keeps its addresses linear, and a second node adds those up.
#include "compiler/gpu/schedule/contraction.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"

typedef struct {
    Graph *graph;
    const Target *target;
    bool *stays_whole; // by the id of a node's first result
} Cutter;

// The node before one that is joined to it has results that are never stored: attention's scores.
static bool note_joined(void *context, Node *node) {
    const Cutter *cutter = context;
    const Block *block = cutter->graph->block;
    if (node->joined) {
        cutter->stays_whole[block->nodes.items[block->nodes.count - 1]->results.items[0]->id] =
            true;
    }
    return true;
}

static void cut(Graph *graph, Node *node, int step, int64_t pieces) {
    ExprPool *pool = graph->pool;
    Node *partial = add_partial_node(graph, node, expr_size(pool, pieces), node->steps);
    int64_t length = node->steps.dims[step]->value / pieces;
    partial->steps.dims[step] = expr_size(pool, length);
    const Expr **indices = shape_counters(pool, OP_INDEX, partial->domain);
    const Expr **steps = shape_counters(pool, OP_STEP, partial->steps);
    steps[step] = expr_add(pool, expr_times(pool, indices[0], length), steps[step]);
    partial->guard = expr_boolean(pool, true);
    PUSH(graph->arena, &partial->position, shape_address(pool, partial->domain, indices));
    Fold *fold = &node->folds.items[0];
    Op op = OP_ADD;
    PUSH(graph->arena, &partial->folds,
         (Fold){fold_identity(pool, node, 0, &op),
                expr_substitute(pool, fold->item, (Bindings){indices + 1, steps}), fold->next});
    Tensor *sums = node_add_value(graph, partial, expr_leaf(pool, OP_STATE, fold->next->type, 0));

    const Expr *address =
        shape_address(pool, partial->domain, fold_over_pieces(graph, node, partial));
    fold->item = expr_load(pool, sums, address, partial->guard);
    normalize_dimensions(graph, partial);
    normalize_dimensions(graph, node);
}

static bool cut_if_worthwhile(void *context, Node *node) {
    const Cutter *cutter = context;
    if (node->kind != NODE_COMPUTE || node->ordered || node->steps.rank == 0 ||
        node->domain.rank == MAX_LOOPS || cutter->stays_whole[node->results.items[0]->id]) {
        return true;
    }
    int longest = 0;
    for (int i = 1; i < node->steps.rank; i++) {
        longest = node->steps.dims[i]->min > node->steps.dims[longest]->min ? i : longest;
    }
    int64_t pieces = gpu_contraction_pieces(cutter->graph->pool, node, longest, cutter->target);
    if (pieces > 1) {
        cut(cutter->graph, node, longest, pieces);
    }
    return true;
}

void pass_pieces(Graph *graph, const Target *target) {
    if (target->family == TARGET_VULKAN) {
        Cutter cutter = {graph, target, NEW_ARRAY(graph->arena, bool, graph->tensor_count)};
        visit_nodes(graph, note_joined, &cutter);
        visit_nodes(graph, cut_if_worthwhile, &cutter);
    }
}
