// Fusion leaves a kernel for each value that several kernels read. Where those run over the same
// domain and read the value in place, they become one kernel with several results.
#include "compiler/backend.h"

enum { MAX_MERGED_COST = 200, MAX_MERGED_DEPTH = 300, LOOK_BACK = 6 };

typedef struct {
    Graph *graph;
    int max_bindings;
    int *readers; // as count_readers gives them
    const Node *host;
    bool misplaced; // a result of the host is read elsewhere than in place
    Rewriter rewriter;
} Merger;

static void count_uses(Merger *merger, TensorList tensors, int change) {
    FOR_EACH (tensor, tensors) {
        merger->readers[(*tensor)->id] += change;
    }
}

static const Expr *use_value(void *context, const Expr *expr) {
    Merger *merger = context;
    if (expr->op != OP_READ || expr->tensor->node != merger->host) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    for (int i = 0; i < expr->count; i++) {
        merger->misplaced |= expr->operands[i] != expr_counter(merger->graph->pool, OP_INDEX, i,
                                                               merger->host->domain.dims[i]);
    }
    return merger->host->values.items[tensor_list_find(&merger->host->results, expr->tensor)];
}

static bool reads_from(const TensorList *inputs, const Node *writer) {
    FOR_EACH (input, *inputs) {
        if ((*input)->node == writer) {
            return true;
        }
    }
    return false;
}

// Whether both read a tensor that is about as large as their domain.
static bool shares_input(Graph *graph, const TensorList *inputs, Node *host) {
    TensorList others = node_inputs(graph, host);
    FOR_EACH (input, *inputs) {
        if (tensor_list_find(&others, *input) >= 0 &&
            2 * shape_estimate((*input)->shape) > shape_estimate(host->domain)) {
            return true;
        }
    }
    return false;
}

// The host with the guest's results as well, and without those that only the guest read.
static Node *joined(Merger *merger, const Node *host, const Node *guest, const TensorList *inputs) {
    Graph *graph = merger->graph;
    Node *both = node_copy(graph, host);
    both->results = (TensorList){0};
    both->values = (ExprList){0};
    for (int i = 0; i < host->results.count; i++) {
        Tensor *result = host->results.items[i];
        if (merger->readers[result->id] > (tensor_list_find(inputs, result) >= 0)) {
            PUSH(graph->arena, &both->results, result);
            PUSH(graph->arena, &both->values, host->values.items[i]);
        }
    }
    merger->host = host;
    merger->misplaced = false;
    merger->rewriter = expr_rewriter(graph->pool, use_value, merger);
    for (int i = 0; i < guest->results.count; i++) {
        PUSH(graph->arena, &both->results, guest->results.items[i]);
        PUSH(graph->arena, &both->values, expr_rewrite(&merger->rewriter, guest->values.items[i]));
    }
    return merger->misplaced ? NULL : both;
}

static bool is_modest(const Merger *merger, Node *node) {
    ExprList parts = node_parts(merger->graph, node);
    FOR_EACH (value, node->values) {
        if ((*value)->depth > MAX_MERGED_DEPTH) {
            return false;
        }
    }
    return expr_cost(&parts) <= MAX_MERGED_COST &&
           node_inputs(merger->graph, node).count + node->results.count <= merger->max_bindings;
}

static bool try_to_merge(Merger *merger, Node *host, const Node *guest, const TensorList *inputs) {
    Graph *graph = merger->graph;
    // Winograd's method would transform the sums again for each result of a convolution.
    if (host->kind != NODE_COMPUTE || host->fixed || host->ordered || host->steps.rank > 2 ||
        !shape_equal(host->domain, guest->domain) ||
        !(reads_from(inputs, host) || (!host->folds.count && shares_input(graph, inputs, host)))) {
        return false;
    }
    Node *both = joined(merger, host, guest, inputs);
    if (!both || !is_modest(merger, both)) {
        return false;
    }
    count_uses(merger, *inputs, -1);
    count_uses(merger, node_inputs(graph, host), -1);
    count_uses(merger, node_inputs(graph, both), 1);
    *host = *both;
    FOR_EACH (result, host->results) {
        (*result)->node = host;
    }
    return true;
}

// A map moves back past the few kernels that it does not read from.
static bool merge_node(void *context, Node *node) {
    Merger *merger = context;
    const Block *block = merger->graph->block;
    if (node->kind != NODE_COMPUTE || node->fixed || node->folds.count ||
        expr_is_padding(node->values.items[0])) {
        return true;
    }
    TensorList inputs = node_inputs(merger->graph, node);
    for (int i = block->nodes.count - 1; i >= 0 && i >= block->nodes.count - LOOK_BACK; i--) {
        Node *host = block->nodes.items[i];
        if (try_to_merge(merger, host, node, &inputs)) {
            return false;
        }
        if (host->kind != NODE_COMPUTE || reads_from(&inputs, host)) {
            break;
        }
    }
    return true;
}

void pass_merge(Graph *graph, const Target *target) {
    Merger merger = {graph,
                     target->bindings ? (int)target->bindings
                                      : pipeline_of(target)->fusion.merged_bindings,
                     count_readers(graph)};
    visit_nodes(graph, merge_node, &merger);
}
