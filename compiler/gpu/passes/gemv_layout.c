// A product of weights with one vector, or a few, does little but read the weights. They are stored
// along the reduction axis, so that neighbouring threads read neighbouring words.
#include "compiler/gpu/passes/passes.h"
#include "compiler/graph/fold.h"

enum {
    MOST_VECTORS = 7, // more are tiled
    LEAST_WEIGHTS = 1 << 14,
};

typedef struct {
    Graph *graph;
    bool along_steps;
} Layout;

int gemv_weight_side(ExprPool *pool, const Node *node, const Expr *factors[2]) {
    if (node->kind != NODE_COMPUTE || node->fixed || !fold_factors(node, factors) ||
        node->domain.rank + node->steps.rank > MAX_LOOPS) {
        return -1;
    }
    for (int side = 0; side < 2; side++) {
        int64_t vectors = 1;
        for (int i = 0; i < node->domain.rank && vectors <= MOST_VECTORS; i++) {
            vectors *= factors[side]->indices >> i & 1 ? 1 : expr_estimate(node->domain.dims[i]);
        }
        if (vectors > 0 && vectors <= MOST_VECTORS &&
            node_estimate(node) / vectors >= LEAST_WEIGHTS && expr_is_fixed(pool, factors[side])) {
            return side;
        }
    }
    return -1;
}

// The same element, from a copy of the weights that has the steps innermost, or the indices.
static const Expr *read_copy(Graph *graph, const Node *node, const Expr *read, bool along_steps) {
    ExprPool *pool = graph->pool;
    const Expr **counters[] = {shape_counters(pool, OP_INDEX, node->domain),
                               shape_counters(pool, OP_STEP, node->steps)};
    const Expr *dims[MAX_LOOPS];
    const Expr *position[MAX_LOOPS];
    int rank = 0;
    for (int turn = 0; turn < 2; turn++) {
        int part = along_steps ? turn : 1 - turn;
        Shape shape = part ? node->steps : node->domain;
        for (int i = 0; i < shape.rank; i++) {
            if ((part ? read->steps : read->indices) >> i & 1) {
                dims[rank] = shape.dims[i];
                position[rank] = counters[part][i];
                counters[part][i] = expr_counter(pool, OP_INDEX, rank++, shape.dims[i]);
            }
        }
    }
    const Expr *count = shape_count(pool, (Shape){rank, dims});
    if (!expr_is_constant(count) || count->value > shape_estimate(read->tensor->shape)) {
        return read;
    }
    Tensor *copy = graph_map(graph, shape_of(graph, rank, dims),
                             expr_substitute(pool, read, (Bindings){counters[0], counters[1]}));
    copy->node->fixed = true;
    return expr_read(pool, copy, position);
}

static const Expr *lay_out_weights(Graph *graph, const Node *node, const Expr *weights,
                                   bool along_steps) {
    ExprList parts = {0};
    expr_list_parts(graph->pool, &weights, 1, &parts);
    FOR_EACH (part, parts) {
        const Expr *read = *part;
        if (read->op != OP_READ || read->uses != USES_TENSOR || !read->steps || !read->indices) {
            continue;
        }
        const Expr *innermost = read->operands[read->count - 1];
        if (!(along_steps ? innermost->steps : innermost->indices)) {
            weights =
                expr_replace(graph->pool, weights, read, read_copy(graph, node, read, along_steps));
        }
    }
    return weights;
}

static bool lay_out_product(void *context, Node *node) {
    const Layout *layout = context;
    Graph *graph = layout->graph;
    const Expr *factors[2];
    int side = gemv_weight_side(graph->pool, node, factors);
    if (side >= 0) {
        const Expr *weights = lay_out_weights(graph, node, factors[side], layout->along_steps);
        node->folds.items[0].item = expr_multiply(graph->pool, factors[1 - side], weights);
    }
    return true;
}

void pass_gemv_layout(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    // A CPU gains more from lanes of neighbouring results, which share their reads of the vector.
    visit_nodes(graph, lay_out_product, &(Layout){graph, !target_has(target, FEATURE_SOFTWARE)});
}
