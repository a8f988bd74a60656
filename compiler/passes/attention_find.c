#include <math.h>

#include "compiler/graph/fold.h"
#include "compiler/passes/attention.h"

enum { MOST_MAPS = 4 }; // between the first contraction and the softmax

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
static bool folds_keys(ExprPool *pool, const Attention *match, const Expr *load, Op op,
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
static const Expr *normalised(ExprPool *pool, const Attention *match, const Expr *share) {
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
static const Expr *softmax_operand(ExprPool *pool, Attention *match, const Expr *shares) {
    const Expr *share = mapped(pool, shares);
    match->clears_nan = share && share->op == OP_SELECT && expr_is(share->operands[1], 0) &&
                        share->operands[0] ==
                            expr_binary(pool, OP_NOT_EQUAL, share->operands[2], share->operands[2]);
    share = match->clears_nan ? share->operands[2] : share;
    const Expr *powers = share ? normalised(pool, match, share) : NULL;
    const Expr *power = mapped(pool, powers);
    if (!power || power->op != OP_EXP || power->operands[0]->op != OP_SUBTRACT) {
        return NULL;
    }
    match->shares = shares->tensor;
    match->powers = powers->tensor;
    const Expr *const *terms = power->operands[0]->operands;
    const Expr *greatest = expr_leaf(pool, OP_STATE, ELEMENT_F32, 0);
    return folds_keys(pool, match, terms[1], OP_MAXIMUM, terms[0], greatest) ? terms[0] : NULL;
}

static bool take_scoring(ExprPool *pool, Attention *match, const Expr *score, const Expr *load) {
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
static bool find_scoring(ExprPool *pool, Attention *match, const Expr *score, uint32_t dimensions,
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

static bool match_nodes(ExprPool *pool, Node *node, Attention *match) {
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || node->fixed || !fold_factors(node, factors) ||
        factors[0]->type != ELEMENT_F32 || node->steps.rank != 1 ||
        node->domain.rank >= MAX_LOOPS - 1) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        *match =
            (Attention){node, expr_counter(pool, OP_INDEX, node->domain.rank, node->steps.dims[0]),
                        factors[1 - side]};
        const Expr *shares = expr_substitute(pool, factors[side], (Bindings){.steps = &match->key});
        const Expr *score = match->key->indices ? softmax_operand(pool, match, shares) : NULL;
        if (score && find_scoring(pool, match, score, score->indices, 0)) {
            return true;
        }
    }
    return false;
}

// Makes the old dimensions in `mask` new dimension `number`, and returns its extent.
static const Expr *gather_dimensions(ExprPool *pool, Attention *match, uint32_t mask, int number) {
    const Expr *dims[MAX_LOOPS];
    Shape gathered = {0, dims};
    Shape old = match->mixing->domain;
    for (int i = 0; i < old.rank; i++) {
        if (mask >> i & 1) {
            dims[gathered.rank++] = old.dims[i];
        }
    }
    const Expr *extent = shape_count(pool, gathered);
    const Expr **position =
        shape_position(pool, gathered, expr_counter(pool, OP_INDEX, number, extent));
    for (int i = 0; i < old.rank; i++) {
        match->indices[i] = mask >> i & 1 ? *position++ : match->indices[i];
    }
    return extent;
}

bool attention_find(Graph *graph, Node *node, Attention *attention) {
    ExprPool *pool = graph->pool;
    if (!match_nodes(pool, node, attention)) {
        return false;
    }
    uint32_t scored = attention->score->indices | attention->initial->indices |
                      attention->queries->indices | attention->keys->indices;
    uint32_t batch = scored & (attention->keys->indices | attention->value->indices);
    const Expr *dims[ATTENTION_LAST + 1] = {expr_size(pool, 1)};
    dims[ATTENTION_BATCH] = gather_dimensions(pool, attention, batch, ATTENTION_BATCH);
    dims[ATTENTION_QUERY] = gather_dimensions(pool, attention, scored & ~batch, ATTENTION_QUERY);
    dims[ATTENTION_LAST] = gather_dimensions(pool, attention, ~scored, ATTENTION_LAST);
    attention->mixed = shape_of(graph, ATTENTION_LAST + 1, dims);
    dims[ATTENTION_LAST] = node->steps.dims[0];
    attention->scored = shape_of(graph, ATTENTION_LAST + 1, dims);
    attention->indices[node->domain.rank] =
        expr_counter(pool, OP_INDEX, ATTENTION_LAST, node->steps.dims[0]);
    return true;
}
