// The first convolution of a network for sound or grey images has one channel. Its sums are so
// short that storing them costs more than making them, and a pooling often reads each just once.
// Then the pooling makes them itself, and the largest tensor of the network is never stored.
#include "compiler/cpu/passes/passes.h"
#include "compiler/graph/fold.h"

enum { MOST_PRODUCT_STEPS = 9, MOST_POOLING_STEPS = 9 };

typedef struct {
    Graph *graph;
    const int *readers; // by tensor id
} Pooler;

static bool has_short_fold(ExprPool *pool, const Node *node, int64_t most_steps) {
    return node->kind == NODE_COMPUTE && !node->fixed && node->folds.count == 1 &&
           node->results.count == 1 && expr_is_constant(shape_count(pool, node->steps)) &&
           shape_estimate(node->steps) <= most_steps;
}

// The weights of a short product that has its features last, and one image for all of them.
// NULL for any other node.
static const Expr *filter_of(ExprPool *pool, const Node *node) {
    const Expr *factors[2];
    if (!node || !has_short_fold(pool, node, MOST_PRODUCT_STEPS) || !fold_factors(node, factors) ||
        node->domain.rank < 2 || factors[0]->type != ELEMENT_F32 || factors[0]->op != OP_READ) {
        return NULL;
    }
    int last = node->domain.rank - 1;
    bool is_filter = factors[1]->indices == 1U << last && expr_is_fixed(pool, factors[1]) &&
                     !(factors[1]->uses & USES_SYMBOL) && expr_is_constant(node->domain.dims[last]);
    return is_filter && !(factors[0]->indices >> last) ? factors[1] : NULL;
}

// With the features last, so that each step's weights are a vector.
static Tensor *turn_filter(Graph *graph, const Node *product) {
    ExprPool *pool = graph->pool;
    int last = product->domain.rank - 1;
    const Expr *dims[] = {shape_count(pool, product->steps), product->domain.dims[last]};
    Shape shape = shape_of(graph, 2, dims);
    const Expr **at = shape_counters(pool, OP_INDEX, shape);
    const Expr *indices[MAX_LOOPS] = {0};
    indices[last] = at[1];
    Bindings bindings = {indices, shape_position(pool, product->steps, at[0])};
    Tensor *turned =
        graph_map(graph, shape, expr_substitute(pool, filter_of(pool, product), bindings));
    turned->node->fixed = true;
    return turned;
}

static bool is_in_block(const Block *block, const Node *node) {
    int place = block->nodes.count - 1;
    while (place >= 0 && block->nodes.items[place] != node) {
        place--;
    }
    return place >= 0;
}

// The product's value at `position`, with its steps written out.
static const Expr *written_out(Graph *graph, const Node *product, const Expr *const *position) {
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    fold_factors(product, factors);
    Tensor *filter = turn_filter(graph, product);
    const Expr *sum = expr_substitute(pool, product->folds.items[0].initial, (Bindings){position});
    for (int64_t step = 0; step < shape_estimate(product->steps); step++) {
        const Expr *at[] = {expr_size(pool, step), position[product->domain.rank - 1]};
        Bindings bindings = {position, shape_position(pool, product->steps, at[0])};
        const Expr *pixel = expr_substitute(pool, factors[0], bindings);
        sum = expr_add(pool, sum, expr_multiply(pool, pixel, expr_read(pool, filter, at)));
    }
    return expr_substitute(pool, product->values.items[0], (Bindings){position, .states = &sum});
}

static bool is_only_read(const ExprList *parts, const Expr *read) {
    FOR_EACH (part, *parts) {
        if ((*part)->tensor == read->tensor && *part != read) {
            return false;
        }
    }
    return true;
}

static bool take_in_product(void *context, Node *node) {
    const Pooler *pooler = context;
    Graph *graph = pooler->graph;
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    if (!has_short_fold(pool, node, MOST_POOLING_STEPS) || fold_factors(node, factors) ||
        !folds_are_simple(pool, node)) {
        return true;
    }
    Fold *fold = &node->folds.items[0];
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        const Expr *read = *part;
        if (read->op == OP_READ && read->steps && pooler->readers[read->tensor->id] == 1 &&
            filter_of(pool, read->tensor->node) && is_only_read(&parts, read) &&
            is_in_block(graph->block, read->tensor->node) &&
            node_estimate(node) <= shape_estimate(read->tensor->shape)) {
            fold->item = expr_replace(pool, fold->item, read,
                                      written_out(graph, read->tensor->node, read->operands));
        }
    }
    return true;
}

void pass_pooled_products(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    visit_nodes(graph, take_in_product, &(Pooler){graph, count_readers(graph)});
    remove_dead_nodes(graph);
}
