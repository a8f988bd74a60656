// A step of decoding is a chain of products of weights with one vector. A GPU streams each in a few
// microseconds, about what it takes to wait for a dispatch. So the weights are stored along the
// steps, and a product takes on the folds of the kernels that would run just before it.
#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"

enum {
    MOST_VECTORS = 7, // more are tiled
    LEAST_WEIGHTS = 1 << 14,
    MOST_VECTOR_COST = 8,
    MOST_FOLDS = 4,
};

typedef struct {
    Graph *graph;
    ExprPool *pool;
    const Target *target;
    int tensor_count;
    // By tensor id.
    int *users;
    const Block **product_blocks; // where it is computed, if by such a product
} Streamer;

// Which factor is the weights, or -1 if the node is no product of weights with a few vectors.
static int weight_side(ExprPool *pool, const Node *node, const Expr *factors[2]) {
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

// A CPU gains more from lanes of neighbouring results, which share their reads of the vector.
static const Expr *lay_out_weights(const Streamer *streamer, const Node *node,
                                   const Expr *weights) {
    Graph *graph = streamer->graph;
    bool along_steps = !target_has(streamer->target, FEATURE_SOFTWARE);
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

static void keep_if_it_fits(const Streamer *streamer, Node *node, Node *trial) {
    int bindings = node_inputs(streamer->graph, trial).count + trial->results.count;
    if (bindings <= streamer->target->bindings && trial->folds.count <= MOST_FOLDS) {
        *node = *trial;
    }
}

// Where the vector was scaled by its norm, the node finds the norm itself, and scales its sums.
static void adopt_norm(const Streamer *streamer, Node *node, const Expr *vector,
                       const Expr *weights) {
    ExprPool *pool = streamer->pool;
    const Node *map = vector->op == OP_READ ? vector->tensor->node : NULL;
    if (!map || map->kind != NODE_COMPUTE || map->folds.count || map->results.count != 1 ||
        !element_is_float(vector->type) || !expr_is(node->folds.items[0].initial, 0)) {
        return;
    }
    vector = expr_substitute(pool, map->values.items[0], (Bindings){vector->operands});
    ExprList parts = {0};
    expr_list_parts(pool, &map->values.items[0], 1, &parts);
    const Expr *norm = find_norm(pool, node, vector);
    if (!norm || norm == vector || expr_cost(&parts) > MOST_VECTOR_COST) {
        return;
    }
    Node *trial = node_copy(streamer->graph, node);
    trial->folds.items[0].item = expr_multiply(pool, without_factor(pool, node, vector), weights);
    const Expr *scale = adopt_folds(streamer->graph, trial, norm);
    const Expr *scaled = expr_multiply(pool, expr_leaf(pool, OP_STATE, scale->type, 0), scale);
    FOR_EACH (value, trial->values) {
        *value = expr_substitute(pool, *value, (Bindings){.states = &scaled});
    }
    keep_if_it_fits(streamer, node, trial);
}

// Whether the read takes the same point of a product like this one, which nothing else uses.
static bool reads_twin(const Streamer *streamer, const Node *node, const Expr *read) {
    const Tensor *tensor = read->tensor;
    if (!tensor || tensor->id >= streamer->tensor_count || streamer->users[tensor->id] != 1 ||
        streamer->product_blocks[tensor->id] != streamer->graph->block ||
        !shape_equal(tensor->shape, node->domain) ||
        !shape_equal(tensor->node->steps, node->steps)) {
        return false;
    }
    const Expr **point = shape_counters(streamer->pool, OP_INDEX, node->domain);
    return read == expr_read(streamer->pool, read->tensor, point);
}

// The two halves of a gate become one kernel.
static void adopt_twins(const Streamer *streamer, Node *node) {
    ExprList parts = {0};
    expr_list_parts(streamer->pool, node->values.items, node->values.count, &parts);
    FOR_EACH (part, parts) {
        if (reads_twin(streamer, node, *part)) {
            Node *trial = node_copy(streamer->graph, node);
            const Expr *adopted = adopt_folds(streamer->graph, trial, *part);
            FOR_EACH (value, trial->values) {
                *value = expr_replace(streamer->pool, *value, *part, adopted);
            }
            keep_if_it_fits(streamer, node, trial);
        }
    }
}

static bool stream_product(void *context, Node *node) {
    const Streamer *streamer = context;
    const Expr *factors[2];
    int side = weight_side(streamer->pool, node, factors);
    if (side < 0) {
        return true;
    }
    const Expr *weights = lay_out_weights(streamer, node, factors[side]);
    node->folds.items[0].item = expr_multiply(streamer->pool, factors[1 - side], weights);
    adopt_norm(streamer, node, factors[1 - side], weights);
    adopt_twins(streamer, node);
    if (node->results.count == 1) {
        streamer->product_blocks[node->results.items[0]->id] = streamer->graph->block;
    }
    return true;
}

static void count_users(const Streamer *streamer, const TensorList *tensors) {
    FOR_EACH (tensor, *tensors) {
        streamer->users[(*tensor)->id]++;
    }
}

static bool note_uses(void *context, Node *node) {
    const Streamer *streamer = context;
    TensorList inputs = node_inputs(streamer->graph, node);
    count_users(streamer, &inputs);
    FOR_EACH (block, node->blocks) {
        if (*block) {
            count_users(streamer, &(*block)->yields);
        }
    }
    return true;
}

void pass_stream(Graph *graph, const Target *target) {
    if (target->family != TARGET_VULKAN) {
        return;
    }
    mark_fixed_nodes(graph);
    Streamer streamer = {graph, graph->pool, target, graph->tensor_count};
    streamer.users = NEW_ARRAY(graph->arena, int, graph->tensor_count);
    streamer.product_blocks = NEW_ARRAY(graph->arena, const Block *, graph->tensor_count);
    visit_nodes(graph, note_uses, &streamer);
    FOR_EACH (result, graph->results) {
        streamer.users[result->tensor->id]++;
    }
    visit_nodes(graph, stream_product, &streamer);
    remove_dead_nodes(graph);
}
