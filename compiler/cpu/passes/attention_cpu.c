// Makes attention five nodes whose rows are in one order, so that pass_group can join them: the
// scores, the peak of each row, the weights, their sum, and the mix, which that sum divides.
#include <math.h>

#include "compiler/cpu/passes/passes.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/attention.h"

enum {
    LEAST_QUERIES = 8,
    // Masked keys are looked for where there are this many, and, if the mask is data that may
    // hide none, where this many rows share it.
    LEAST_MASKED_KEYS = 64,
    LEAST_MASK_USES = 4,
};

// A key weighs nothing if its mask is at most the first of these while another's is above the
// second.
static const double MASKED = -0.9e30;
static const double UNMASKED = -1e29;

// What a score is if the product in it is zero: the part that masks it. NULL if that is not plain.
static const Expr *mask_of(ExprPool *pool, const Expr *score) {
    if (!(score->uses & USES_STATE)) {
        return score;
    }
    if (!(score->uses & USES_TENSOR) && !score->indices) {
        return expr_float(pool, ELEMENT_F32, 0);
    }
    bool selects = score->op == OP_SELECT && !(score->operands[0]->uses & USES_STATE);
    if (!selects && score->op != OP_ADD) {
        return NULL;
    }
    const Expr *a = mask_of(pool, score->operands[selects]);
    const Expr *b = mask_of(pool, score->operands[selects + 1]);
    if (!a || !b) {
        return NULL;
    }
    return selects ? expr_select(pool, score->operands[0], a, b) : expr_add(pool, a, b);
}

static void add_fold(Graph *graph, Node *node, Op op, const Expr *initial, const Expr *item) {
    int number = node->folds.count;
    const Expr *state = expr_leaf(graph->pool, OP_STATE, item->type, number);
    const Expr *next =
        expr_binary(graph->pool, op, state, expr_leaf(graph->pool, OP_ITEM, item->type, number));
    PUSH(graph->arena, &node->folds, (Fold){initial, item, next});
}

// Adds a node that runs over the keys for each point of `rows`. The caller gives it folds.
static Node *add_row_node(Graph *graph, Shape rows, const Expr *keys) {
    Node *node = graph_node(graph, NODE_COMPUTE);
    node->domain = rows;
    node->steps = shape_of(graph, 1, &keys);
    node->guard = expr_boolean(graph->pool, true);
    PUSH(graph->arena, &node->position,
         shape_address(graph->pool, rows, shape_counters(graph->pool, OP_INDEX, rows)));
    return node;
}

// Adds the node that finds how many keys each row of the mask needs, and returns the load of that.
static const Expr *add_reach(Graph *graph, const Attention *attention, const Expr *mask) {
    ExprPool *pool = graph->pool;
    const Expr *keys = attention->scored.dims[ATTENTION_LAST];
    ExprList counters = counters_used(graph, attention->mixing, mask->indices, 0);
    Shape rows = shape_of(graph, counters.count, counters.items);
    const Expr *indices[MAX_LOOPS] = {0};
    for (int i = 0; i < counters.count; i++) {
        rows.dims[i] = counters.items[i]->operands[0];
        indices[counters.items[i]->value] = expr_counter(pool, OP_INDEX, i, rows.dims[i]);
    }
    const Expr *all = shape_count(pool, (Shape){ATTENTION_LAST, attention->scored.dims});
    if ((mask->uses & USES_TENSOR) &&
        polynomial_divisor(all) < LEAST_MASK_USES * polynomial_divisor(shape_count(pool, rows))) {
        return NULL;
    }
    const Expr *key = indices[attention->key->value] = expr_counter(pool, OP_STEP, 0, keys);
    mask = expr_substitute(pool, mask, (Bindings){indices});
    const Expr *none = expr_integer(pool, ELEMENT_I32, 0);
    const Expr *whole = expr_integer(pool, ELEMENT_I32, INT32_MAX);
    const Expr *masked =
        expr_binary(pool, OP_LESS_EQUAL, mask, expr_float(pool, mask->type, MASKED));
    const Expr *through = expr_convert(pool, ELEMENT_I32, expr_plus(pool, key, 1));
    const Expr *unmasked = expr_less(pool, expr_float(pool, mask->type, UNMASKED), mask);
    Node *node = add_row_node(graph, rows, keys);
    add_fold(graph, node, OP_MAXIMUM, none, expr_select(pool, masked, none, through));
    // A row that is masked throughout weighs all its keys.
    add_fold(graph, node, OP_MINIMUM, whole, expr_select(pool, unmasked, none, whole));
    const Expr *last = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    Tensor *reach = node_add_value(
        graph, node, expr_maximum(pool, last, expr_leaf(pool, OP_STATE, ELEMENT_I32, 1)));
    normalize_dimensions(graph, node);
    const Expr *load =
        expr_load(pool, reach, shape_address(pool, rows, counters.items), node->guard);
    return expr_substitute(pool, load, (Bindings){attention->indices});
}

static const Expr *find_reach(Graph *graph, const Attention *attention) {
    const Expr *keys = attention->scored.dims[ATTENTION_LAST];
    const Expr *mask = mask_of(graph->pool, attention->score);
    bool masks = mask && (mask->indices & attention->key->indices) &&
                 expr_is_constant(attention->initial) && expr_estimate(keys) >= LEAST_MASKED_KEYS;
    return masks ? add_reach(graph, attention, mask) : NULL;
}

// Adds the node that folds each row of `tensor`, and returns the load of its result.
static const Expr *fold_rows(Graph *graph, const Attention *attention, Tensor *tensor, Op op,
                             double initial) {
    ExprPool *pool = graph->pool;
    Shape rows = shape_of(graph, ATTENTION_LAST, attention->scored.dims);
    Node *node = add_row_node(graph, rows, attention->scored.dims[ATTENTION_LAST]);
    add_fold(graph, node, op, expr_float(pool, ELEMENT_F32, initial),
             attention_step_load(graph, attention, tensor));
    Tensor *result = node_add_value(graph, node, expr_leaf(pool, OP_STATE, ELEMENT_F32, 0));
    const Expr *load = expr_load(pool, result, node->position.items[0], node->guard);
    normalize_dimensions(graph, node);
    return load;
}

void attention_rebuild_for_cpu(Graph *graph, const Attention *attention) {
    ExprPool *pool = graph->pool;
    if (expr_estimate(attention->scored.dims[ATTENTION_QUERY]) < LEAST_QUERIES) {
        return;
    }
    Node *scoring = attention_scoring(graph, attention);
    scoring->reach = find_reach(graph, attention);
    PUSH(graph->arena, &graph->block->nodes, scoring);
    Tensor *scores = scoring->results.items[0];
    const Expr *score = expr_load(pool, scores, scoring->position.items[0], scoring->guard);

    // A NaN needs no place in the peak, since it spoils the sum anyway.
    const Expr *peak = fold_rows(graph, attention, scores, OP_PEAK, -INFINITY);
    Tensor *weights = add_flat_map(graph, attention->scored,
                                   expr_unary(pool, OP_DECAY, expr_subtract(pool, score, peak)));
    const Expr *total = fold_rows(graph, attention, weights, OP_ADD, 0);

    Node *mixing =
        attention_mixing(graph, attention, expr_leaf(pool, OP_STATE, ELEMENT_F32, 0), total);
    const Expr *value = expr_substitute(pool, attention->value, (Bindings){attention->indices});
    mixing->folds.items[0].initial = expr_float(pool, ELEMENT_F32, 0);
    mixing->folds.items[0].item =
        expr_multiply(pool, attention_step_load(graph, attention, weights), value);
    *attention->mixing = *mixing;
}

typedef struct {
    Graph *graph;
    const int *readers;
} Rebuilder;

static bool rebuild(void *context, Node *node) {
    const Rebuilder *rebuilder = context;
    Attention attention;
    // Where a gradient needs the softmax too, working it out again would cost more.
    if (attention_find(rebuilder->graph, node, &attention) &&
        rebuilder->readers[attention.shares->id] == 1 &&
        rebuilder->readers[attention.powers->id] == 2) {
        attention_rebuild_for_cpu(rebuilder->graph, &attention);
    }
    return true;
}

void pass_attention_cpu(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    visit_nodes(graph, rebuild, &(Rebuilder){graph, count_readers(graph)});
    remove_dead_nodes(graph);
}
