// Finds a contraction, a softmax of it, and a contraction with that, and makes them the two stages
// that gpu/attention.h describes. What else uses the old nodes keeps them.
#include <math.h>

#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/gpu/attention.h"

enum {
    MOST_MAPS = 4,       // between the first contraction and the softmax
    LEAST_QUERIES = 16,  // fewer are better taken one by one
    MOST_CHANNELS = 256, // each tile of them works out the scores again
    // Only queries are shared out, so many keys need many tiles.
    FEW_KEYS = 256,
    FEW_TILES = 32,
};

typedef struct {
    Graph *graph;
    ExprPool *pool;
    const Target *target;
} Finder;

// The first contraction's parts are over the second one's indices, and one more for the key.
typedef struct {
    Node *mixing;
    const Expr *key, *value;
    bool clears_nan; // a row whose softmax is NaN weighs nothing, as in PyTorch's exports
    const Node *scoring;
    const Expr *score; // over its state
    const Expr *initial, *queries, *keys;
} Match;

// The node whose one result a load surely reads inside, in the order of its domain; or NULL.
static const Node *producer_of(ExprPool *pool, const Expr *load) {
    const Node *node = load && load->op == OP_LOAD ? load->tensor->node : NULL;
    if (!node || node->kind != NODE_COMPUTE || node->fixed || node->joined ||
        node->results.count != 1 || !expr_is(load->operands[1], 1)) {
        return NULL;
    }
    const Expr **indices = shape_counters(pool, OP_INDEX, node->domain);
    return node->position.items[0] == shape_address(pool, node->domain, indices) ? node : NULL;
}

// One of the producer's expressions, at the point that the load reads.
static const Expr *at_load(ExprPool *pool, const Expr *load, const Expr *expr, const Expr *step) {
    const Expr **indices = shape_position(pool, load->tensor->node->domain, load->operands[0]);
    return expr_substitute(pool, expr, (Bindings){indices, step ? &step : NULL});
}

// What a load of a map's result stands for, or NULL.
static const Expr *mapped(ExprPool *pool, const Expr *load) {
    const Node *node = producer_of(pool, load);
    return node && !node->folds.count ? at_load(pool, load, node->values.items[0], NULL) : NULL;
}

// Whether the load reads `value` of the fold of `item` over all the keys.
static bool folds_keys(ExprPool *pool, const Match *match, const Expr *load, Op op,
                       const Expr *item, const Expr *value) {
    const Node *node = producer_of(pool, load);
    Op found = OP_ADD;
    if (!node || node->folds.count != 1 || !shape_equal(node->steps, match->mixing->steps) ||
        !fold_identity(pool, node, 0, &found) || found != op || node->values.items[0] != value ||
        (load->indices & match->key->indices)) {
        return false;
    }
    const Fold *fold = &node->folds.items[0];
    return fold->initial == expr_float(pool, ELEMENT_F32, op == OP_ADD ? 0 : -INFINITY) &&
           at_load(pool, load, fold->item, match->key) == item;
}

// If `share` is something over its sum along the keys, returns that something.
static const Expr *normalised(ExprPool *pool, const Match *match, const Expr *share) {
    if (share->op != OP_DIVIDE && share->op != OP_MULTIPLY) {
        return NULL;
    }
    const Expr *sum = expr_leaf(pool, OP_STATE, ELEMENT_F32, 0);
    int side = 0;
    if (share->op == OP_MULTIPLY) {
        sum = expr_divide(pool, expr_float(pool, ELEMENT_F32, 1), sum);
        side = !(share->operands[0]->indices & match->key->indices);
    }
    return folds_keys(pool, match, share->operands[!side], OP_ADD, share->operands[side], sum)
               ? share->operands[side]
               : NULL;
}

// If `shares` is a softmax along the keys, returns of what.
static const Expr *softmax_operand(ExprPool *pool, Match *match, const Expr *shares) {
    const Expr *share = mapped(pool, shares);
    match->clears_nan = share && share->op == OP_SELECT && expr_is(share->operands[1], 0) &&
                        share->operands[0] ==
                            expr_binary(pool, OP_NOT_EQUAL, share->operands[2], share->operands[2]);
    share = match->clears_nan ? share->operands[2] : share;
    const Expr *power = share ? mapped(pool, normalised(pool, match, share)) : NULL;
    if (!power || power->op != OP_EXP || power->operands[0]->op != OP_SUBTRACT) {
        return NULL;
    }
    const Expr *const *terms = power->operands[0]->operands;
    const Expr *greatest = expr_leaf(pool, OP_STATE, ELEMENT_F32, 0);
    return folds_keys(pool, match, terms[1], OP_MAXIMUM, terms[0], greatest) ? terms[0] : NULL;
}

static bool take_scoring(ExprPool *pool, Match *match, const Expr *score, const Expr *load) {
    const Node *node = load->tensor->node;
    const Expr *factors[2];
    if (!fold_factors(node, factors) || factors[0]->type != ELEMENT_F32) {
        return false;
    }
    match->scoring = node;
    match->score =
        expr_replace(pool, score, load, at_load(pool, load, node->values.items[0], NULL));
    match->initial = at_load(pool, load, node->folds.items[0].initial, NULL);
    factors[0] = at_load(pool, load, factors[0], NULL);
    factors[1] = at_load(pool, load, factors[1], NULL);
    bool swaps = factors[0]->indices & match->key->indices;
    match->queries = factors[swaps];
    match->keys = factors[!swaps];
    return !(match->queries->indices & match->key->indices);
}

// Follows maps back to a contraction that has a point for each score.
static bool find_scoring(ExprPool *pool, Match *match, const Expr *score, uint32_t dimensions,
                         int maps) {
    ExprList parts = {0};
    expr_list_parts(pool, &score, 1, &parts);
    FOR_EACH (part, parts) {
        const Node *node = (*part)->indices == dimensions ? producer_of(pool, *part) : NULL;
        if (node && node->folds.count) {
            return take_scoring(pool, match, score, *part);
        }
        if (node && maps < MOST_MAPS) {
            const Expr *value = at_load(pool, *part, node->values.items[0], NULL);
            if (find_scoring(pool, match, expr_replace(pool, score, *part, value), dimensions,
                             maps + 1)) {
                return true;
            }
        }
    }
    return false;
}

static bool find_attention(ExprPool *pool, Node *node, Match *match) {
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || node->fixed || !fold_factors(node, factors) ||
        factors[0]->type != ELEMENT_F32 || node->steps.rank != 1 ||
        node->domain.rank >= MAX_LOOPS - 1) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        *match = (Match){node, expr_counter(pool, OP_INDEX, node->domain.rank, node->steps.dims[0]),
                         factors[1 - side]};
        const Expr *shares = expr_substitute(pool, factors[side], (Bindings){.steps = &match->key});
        const Expr *score = match->key->indices ? softmax_operand(pool, match, shares) : NULL;
        if (score && find_scoring(pool, match, score, score->indices, 0)) {
            return true;
        }
    }
    return false;
}

// Makes the old dimensions in `mask` new dimension `number`.
static void gather_dimensions(ExprPool *pool, Shape old, uint32_t mask, int number,
                              const Expr **dims, const Expr **indices) {
    Axis axis = axis_of(old, mask, NO_DIMENSION);
    dims[number] = axis_size(pool, &axis);
    axis_place(pool, &axis, expr_counter(pool, OP_INDEX, number, dims[number]), 1, indices);
}

static Node *make_scoring(Graph *graph, const Match *match, Shape domain, const Expr **indices) {
    ExprPool *pool = graph->pool;
    Bindings moved = {indices};
    Node *scoring = node_copy(graph, match->scoring);
    scoring->domain = domain;
    scoring->results.count = scoring->values.count = 0;
    Fold *fold = &scoring->folds.items[0];
    fold->initial = expr_substitute(pool, match->initial, moved);
    fold->item = expr_substitute(pool, expr_multiply(pool, match->queries, match->keys), moved);
    scoring->position.items[0] =
        shape_address(pool, domain, shape_counters(pool, OP_INDEX, domain));
    scoring->guard = expr_boolean(pool, true);
    node_add_value(graph, scoring, expr_substitute(pool, match->score, moved));
    return scoring;
}

static Node *make_mixing(Graph *graph, const Match *match, const Node *scoring, Shape domain,
                         const Expr **indices) {
    ExprPool *pool = graph->pool;
    Node *mixing = node_copy(graph, match->mixing);
    replace_dimensions(graph, mixing, OP_INDEX, domain, indices);
    const Expr *zero = expr_float(pool, ELEMENT_F32, 0);
    const Expr *weight = expr_leaf(pool, OP_STATE, ELEMENT_F32, FOLD_WEIGHT);
    const Expr *mean =
        expr_divide(pool, expr_leaf(pool, OP_STATE, ELEMENT_F32, FOLD_MIXED), weight);
    const Expr *counts = match->clears_nan
                             ? expr_less(pool, zero, weight)
                             : expr_less(pool, expr_size(pool, 0), mixing->steps.dims[0]);
    const Expr *state =
        expr_add(pool, mixing->folds.items[0].initial, expr_select(pool, counts, mean, zero));
    FOR_EACH (value, mixing->values) {
        *value = expr_substitute(pool, *value, (Bindings){.states = &state});
    }
    const Expr **point = shape_counters(pool, OP_INDEX, domain);
    point[ATTENTION_LAST] = expr_counter(pool, OP_STEP, 0, mixing->steps.dims[0]);
    const Expr *items[ATTENTION_FOLDS] = {expr_load(pool, scoring->results.items[0],
                                                    shape_address(pool, scoring->domain, point),
                                                    scoring->guard)};
    items[FOLD_WEIGHT] = expr_float(pool, ELEMENT_F32, 1);
    items[FOLD_MIXED] = expr_substitute(pool, match->value, (Bindings){indices});
    mixing->folds.count = 0;
    for (AttentionFold i = FOLD_GREATEST; i < ATTENTION_FOLDS; i++) {
        const Expr *initial = i == FOLD_GREATEST ? expr_float(pool, ELEMENT_F32, -INFINITY) : zero;
        PUSH(graph->arena, &mixing->folds, (Fold){initial, items[i], attention_next(pool, i)});
    }
    mixing->joined = true;
    return mixing;
}

static bool is_worthwhile(const Finder *finder, Node *scoring, Node *mixing) {
    TensorList bindings = node_inputs(finder->graph, scoring);
    TensorList inputs = node_inputs(finder->graph, mixing);
    FOR_EACH (input, inputs) {
        tensor_list_include(finder->graph->arena, &bindings, *input);
    }
    GpuAttention attention;
    return bindings.count - 1 + mixing->results.count <= finder->target->bindings &&
           expr_estimate(mixing->domain.dims[ATTENTION_QUERY]) >= LEAST_QUERIES &&
           expr_estimate(mixing->domain.dims[ATTENTION_LAST]) <= MOST_CHANNELS &&
           attention_choose(finder->pool, scoring, mixing, finder->target, &attention) &&
           (shape_estimate(mixing->steps) <= FEW_KEYS ||
            expr_estimate(attention_tiles(finder->pool, &attention)) >= FEW_TILES);
}

static bool fuse_attention(void *context, Node *node) {
    const Finder *finder = context;
    Graph *graph = finder->graph;
    ExprPool *pool = finder->pool;
    Match match;
    if (!find_attention(pool, node, &match)) {
        return true;
    }
    uint32_t scored = match.score->indices | match.initial->indices | match.queries->indices |
                      match.keys->indices;
    uint32_t batch = scored & (match.keys->indices | match.value->indices);
    const Expr *dims[ATTENTION_LAST + 1] = {expr_size(pool, 1)};
    const Expr *indices[MAX_LOOPS] = {0};
    gather_dimensions(pool, node->domain, batch, ATTENTION_BATCH, dims, indices);
    gather_dimensions(pool, node->domain, scored & ~batch, ATTENTION_QUERY, dims, indices);
    gather_dimensions(pool, node->domain, ~scored, ATTENTION_LAST, dims, indices);
    Shape mixed = shape_of(graph, ATTENTION_LAST + 1, dims);
    dims[ATTENTION_LAST] = node->steps.dims[0];
    indices[node->domain.rank] = expr_counter(pool, OP_INDEX, ATTENTION_LAST, node->steps.dims[0]);
    Node *scoring = make_scoring(graph, &match, shape_of(graph, ATTENTION_LAST + 1, dims), indices);
    Node *mixing = make_mixing(graph, &match, scoring, mixed, indices);
    if (is_worthwhile(finder, scoring, mixing)) {
        PUSH(graph->arena, &graph->block->nodes, scoring);
        *node = *mixing;
    }
    return true;
}

void pass_attention(Graph *graph, const Target *target) {
    if (target->family == TARGET_VULKAN) {
        visit_nodes(graph, fuse_attention, &(Finder){graph, graph->pool, target});
        remove_dead_nodes(graph);
    }
}
