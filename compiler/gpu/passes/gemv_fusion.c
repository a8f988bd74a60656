// A step of decoding is a chain of products of weights with one vector. A GPU streams each in a few
// microseconds, about what it takes to wait for a dispatch. So a product takes on the folds of
// the kernels that would run just before it.
#include "compiler/gpu/passes/passes.h"
#include "compiler/graph/fold.h"

enum {
    MOST_VECTOR_COST = 8,
    MOST_FOLDS = 4,
};

typedef struct {
    Graph *graph;
    ExprPool *pool;
    const Target *target;
    int tensor_count;
    // By tensor id.
    int *readers;
    const Block **product_blocks; // where it is computed, if by such a product
} Fuser;

// Of a tree of products, the factor that is a sum over the same steps as the node's; or NULL.
static const Expr *find_norm(ExprPool *pool, const Node *node, const Expr *factor) {
    if (factor->op == OP_MULTIPLY) {
        const Expr *norm = find_norm(pool, node, factor->operands[0]);
        return norm ? norm : find_norm(pool, node, factor->operands[1]);
    }
    const Node *sum = factor->op == OP_READ && !factor->steps ? factor->tensor->node : NULL;
    return sum && sum->kind == NODE_COMPUTE && !sum->fixed && sum->results.count == 1 &&
                   sum->folds.count == 1 && folds_are_simple(pool, sum) &&
                   shape_equal(sum->steps, node->steps)
               ? factor
               : NULL;
}

// The tree of products without one occurrence of `factor`, which it holds; NULL for nothing.
static const Expr *without_factor(ExprPool *pool, const Node *node, const Expr *tree) {
    if (tree->op != OP_MULTIPLY) {
        return NULL;
    }
    int side = !find_norm(pool, node, tree->operands[0]);
    const Expr *rest = without_factor(pool, node, tree->operands[side]);
    return rest ? expr_multiply(pool, rest, tree->operands[1 - side]) : tree->operands[1 - side];
}

// Gives the node the folds of the one that `read` reads, and returns what takes the read's place.
static const Expr *adopt_folds(Graph *graph, Node *node, const Expr *read) {
    ExprPool *pool = graph->pool;
    const Node *other = read->tensor->node;
    Bindings moved = {read->operands};
    const Expr *states[MOST_FOLDS];
    for (int i = 0; i < other->folds.count; i++) {
        Op op = OP_ADD;
        fold_identity(pool, other, i, &op);
        Fold fold = {expr_substitute(pool, other->folds.items[i].initial, moved)};
        fold.item = expr_substitute(pool, other->folds.items[i].item, moved);
        int place = 0;
        for (;; place++) {
            states[i] = expr_leaf(pool, OP_STATE, fold.item->type, place);
            fold.next =
                expr_binary(pool, op, states[i], expr_leaf(pool, OP_ITEM, fold.item->type, place));
            if (place == node->folds.count) {
                PUSH(graph->arena, &node->folds, fold);
            }
            const Fold *held = &node->folds.items[place];
            if (held->initial == fold.initial && held->item == fold.item &&
                held->next == fold.next) {
                break;
            }
        }
    }
    moved.states = states;
    return expr_substitute(pool, other->values.items[0], moved);
}

static void keep_if_it_fits(const Fuser *fuser, Node *node, Node *trial) {
    int bindings = node_inputs(fuser->graph, trial).count + trial->results.count;
    if (bindings <= fuser->target->bindings && trial->folds.count <= MOST_FOLDS) {
        *node = *trial;
    }
}

// Where the vector was scaled by its norm, the node finds the norm itself, and scales its sums.
static void adopt_norm(const Fuser *fuser, Node *node, const Expr *vector, const Expr *weights) {
    ExprPool *pool = fuser->pool;
    const Node *map = vector->op == OP_READ ? vector->tensor->node : NULL;
    if (!node_is_map(map) || !element_is_float(vector->type) ||
        !expr_is(node->folds.items[0].initial, 0)) {
        return;
    }
    vector = expr_substitute(pool, map->values.items[0], (Bindings){vector->operands});
    ExprList parts = {0};
    expr_list_parts(pool, &map->values.items[0], 1, &parts);
    const Expr *norm = find_norm(pool, node, vector);
    if (!norm || norm == vector || expr_cost(&parts) > MOST_VECTOR_COST) {
        return;
    }
    Node *trial = node_copy(fuser->graph, node);
    trial->folds.items[0].item = expr_multiply(pool, without_factor(pool, node, vector), weights);
    const Expr *scale = adopt_folds(fuser->graph, trial, norm);
    const Expr *scaled = expr_multiply(pool, expr_leaf(pool, OP_STATE, scale->type, 0), scale);
    FOR_EACH (value, trial->values) {
        *value = expr_substitute(pool, *value, (Bindings){.states = &scaled});
    }
    keep_if_it_fits(fuser, node, trial);
}

// Whether the read takes the same point of a product like this one, which nothing else uses.
static bool reads_sibling(const Fuser *fuser, const Node *node, const Expr *read) {
    const Tensor *tensor = read->tensor;
    if (!tensor || tensor->id >= fuser->tensor_count || fuser->readers[tensor->id] != 1 ||
        fuser->product_blocks[tensor->id] != fuser->graph->block ||
        !shape_equal(tensor->shape, node->domain) ||
        !shape_equal(tensor->node->steps, node->steps)) {
        return false;
    }
    const Expr **point = shape_counters(fuser->pool, OP_INDEX, node->domain);
    return read == expr_read(fuser->pool, read->tensor, point);
}

// The two halves of a gate become one kernel.
static void adopt_siblings(const Fuser *fuser, Node *node) {
    ExprList parts = {0};
    expr_list_parts(fuser->pool, node->values.items, node->values.count, &parts);
    FOR_EACH (part, parts) {
        if (reads_sibling(fuser, node, *part)) {
            Node *trial = node_copy(fuser->graph, node);
            const Expr *adopted = adopt_folds(fuser->graph, trial, *part);
            FOR_EACH (value, trial->values) {
                *value = expr_replace(fuser->pool, *value, *part, adopted);
            }
            keep_if_it_fits(fuser, node, trial);
        }
    }
}

static bool fuse_into_product(void *context, Node *node) {
    const Fuser *fuser = context;
    const Expr *factors[2];
    int side = gemv_weight_side(fuser->pool, node, factors);
    if (side < 0) {
        return true;
    }
    adopt_norm(fuser, node, factors[1 - side], factors[side]);
    adopt_siblings(fuser, node);
    if (node->results.count == 1) {
        fuser->product_blocks[node->results.items[0]->id] = fuser->graph->block;
    }
    return true;
}

void pass_gemv_fusion(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    Fuser fuser = {graph, graph->pool, target, graph->tensor_count, count_readers(graph)};
    fuser.product_blocks = NEW_ARRAY(graph->arena, const Block *, graph->tensor_count);

    visit_nodes(graph, fuse_into_product, &fuser);
    remove_dead_nodes(graph);
}
