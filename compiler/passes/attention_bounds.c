// Finds the first and the last key that each query's mask lets through, so that a kernel can skip
// the blocks outside them.
#include <math.h>

#include "compiler/graph/polynomial.h"
#include "compiler/passes/attention.h"

enum {
    LEAST_BOUNDED_KEYS = 65, // fewer are one block
    // With fewer, a look at all the queries and keys would cost as much as skipping saves.
    LEAST_CHECKED_QUERIES = 16,
    LEAST_CHECKED_KEYS = 256,
    MOST_MASK_MAPS = 64,
};

// A key weighs nothing if its mask is at most the first of these while another's is above the
// second. So it does with a mask up to the third, the lowest f16, if all the scores are smaller
// than this share of that mask.
static const double MASKED = -1e30;
static const double UNMASKED = -1000;
static const double WEAKLY_MASKED = -65504;
static const double SCORE_SHARE = 0.49;

// What the score has besides the product, which is the part that masks. NULL if that is not plain.
static const Expr *mask_of(ExprPool *pool, const Expr *score) {
    if (!(score->uses & USES_ITEM)) {
        return expr_convert(pool, ELEMENT_F32, score);
    }
    if (score->op == OP_CONVERT && element_is_float(score->operands[0]->type)) {
        return mask_of(pool, score->operands[0]);
    }
    bool selects = score->op == OP_SELECT && !(score->operands[0]->uses & USES_ITEM);
    if (!selects && score->op != OP_ADD && score->op != OP_SUBTRACT) {
        return score->steps ? NULL : expr_float(pool, ELEMENT_F32, 0);
    }
    const Expr *a = mask_of(pool, score->operands[selects]);
    const Expr *b = mask_of(pool, score->operands[selects + 1]);
    if (!a || !b) {
        return NULL;
    }
    return selects ? expr_select(pool, score->operands[0], a, b)
                   : expr_binary(pool, score->op, a, b);
}

// The highest number that the mask seems to mask with: one of its constants, or the lowest f16.
static double masking_value(ExprPool *pool, const Expr *mask, int *budget) {
    ExprList parts = {0};
    expr_list_parts(pool, &mask, 1, &parts);
    double highest = MASKED;
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        const Expr *value = attention_read_through(pool, part);
        double found = part->type == ELEMENT_F16 ? WEAKLY_MASKED : MASKED;
        if (expr_is_constant(part) && element_is_float(part->type)) {
            found = -fabs(element_to_double(part->type, (uint64_t)part->value));
        } else if (value && --*budget > 0) {
            found = fmax(found, masking_value(pool, value, budget));
        }
        highest = found <= WEAKLY_MASKED ? fmax(highest, found) : highest;
    }
    return highest;
}

static const Expr *is_masked(ExprPool *pool, const Expr *mask, double limit) {
    return expr_binary(pool, OP_LESS_EQUAL, mask, expr_float(pool, mask->type, limit));
}

static const Expr *is_unmasked(ExprPool *pool, const Expr *mask) {
    return expr_less(pool, expr_float(pool, mask->type, UNMASKED), mask);
}

// The condition of the innermost select between two constants, or NULL.
static const Expr *innermost_choice(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    FOR_EACH (part, parts) {
        const Expr *const *operands = (*part)->operands;
        if ((*part)->op == OP_SELECT && (*part)->steps && expr_is_constant(operands[1]) &&
            expr_is_constant(operands[2])) {
            return operands[0];
        }
    }
    return NULL;
}

// The keys from `first` and before `end`.
typedef struct {
    const Expr *first, *end;
} KeyRange;

// An integer as a position, if that keeps its comparisons with positions. Otherwise NULL.
static const Expr *as_position(ExprPool *pool, const Expr *number) {
    const Expr *position = expr_convert(pool, ELEMENT_INDEX, number);
    return element_is_float(number->type) || (number->steps && position->op == OP_CONVERT)
               ? NULL
               : position;
}

// Narrows the range to the keys for which `condition` is `truth`. False if those are no range.
static bool narrow(ExprPool *pool, const Expr *key, const Expr *condition, bool truth,
                   KeyRange *range) {
    Op op = condition->op;
    if (op == OP_NOT) {
        return narrow(pool, key, condition->operands[0], !truth, range);
    }
    if (op == (truth ? OP_AND : OP_OR)) {
        return narrow(pool, key, condition->operands[0], truth, range) &&
               narrow(pool, key, condition->operands[1], truth, range);
    }
    if (op != OP_LESS && op != OP_LESS_EQUAL) {
        return false;
    }
    const Expr *low = as_position(pool, condition->operands[!truth]);
    const Expr *high = as_position(pool, condition->operands[truth]);
    if (!low || !high) {
        return false;
    }
    // It holds where this is positive.
    const Expr *margin =
        expr_plus(pool, expr_subtract(pool, high, low), (op == OP_LESS_EQUAL) == truth);
    const Expr *stride = polynomial_stride(pool, margin, key);
    const Expr *at_zero = expr_replace(pool, margin, key, expr_size(pool, 0));
    if (stride && expr_is(stride, -1)) {
        range->end = expr_minimum(pool, range->end, at_zero);
    } else if (stride && expr_is(stride, 1)) {
        range->first =
            expr_maximum(pool, range->first, expr_subtract(pool, expr_size(pool, 1), at_zero));
    }
    return stride && (expr_is(stride, 1) || expr_is(stride, -1));
}

// Solves for the bounds of a mask that only compares positions, as a causal one or a window does.
static bool solve_bounds(ExprPool *pool, const Expr *key, const Expr *mask, double limit,
                         Attention *attention) {
    const Expr *condition = innermost_choice(pool, mask);
    if (!condition) {
        return false;
    }
    const Expr *outcomes[2];
    for (int truth = 0; truth < 2; truth++) {
        outcomes[truth] = expr_replace(pool, mask, condition, expr_boolean(pool, truth));
    }
    bool truth = expr_is(is_unmasked(pool, outcomes[1]), 1);
    const Expr *keys = key->operands[0];
    KeyRange range = {expr_size(pool, 0), keys};
    if (!expr_is(is_unmasked(pool, outcomes[truth]), 1) ||
        !expr_is(is_masked(pool, outcomes[!truth], limit), 1) ||
        !narrow(pool, key, condition, truth, &range)) {
        return false;
    }
    // A row that is masked throughout weighs all its keys.
    const Expr *any = expr_less(pool, range.first, range.end);
    attention->first = expr_select(pool, any, range.first, expr_size(pool, 0));
    attention->end = expr_select(pool, any, range.end, keys);
    return true;
}

// Adds a fold of i32 to the node, and returns its state.
static const Expr *add_fold(Graph *graph, Node *node, Op op, int64_t initial, const Expr *counts,
                            const Expr *number) {
    ExprPool *pool = graph->pool;
    const Expr *state = expr_leaf(pool, OP_STATE, ELEMENT_I32, node->folds.count);
    const Expr *item = expr_leaf(pool, OP_ITEM, ELEMENT_I32, node->folds.count);
    Fold fold = {expr_integer(pool, ELEMENT_I32, initial),
                 .next = expr_binary(pool, op, state, item)};
    fold.item = expr_select(pool, counts, expr_convert(pool, ELEMENT_I32, number), fold.initial);
    PUSH(graph->arena, &node->folds, fold);
    return state;
}

// For each row of the mask, the first key that counts and the end of those, along a last dimension.
static Tensor *add_bounds(Graph *graph, Shape rows, const Expr *key, const Expr *mask,
                          double limit) {
    ExprPool *pool = graph->pool;
    Node *node = graph_node(graph, NODE_COMPUTE);
    node->domain = rows;
    node->steps = shape_of(graph, 1, key->operands);
    const Expr *counts = expr_unary(pool, OP_NOT, is_masked(pool, mask, limit));
    const Expr *first = add_fold(graph, node, OP_MINIMUM, INT32_MAX, counts, key);
    const Expr *end = add_fold(graph, node, OP_MAXIMUM, 0, counts, expr_plus(pool, key, 1));
    const Expr *any =
        add_fold(graph, node, OP_MAXIMUM, 0, is_unmasked(pool, mask), expr_size(pool, 1));

    // A row that is masked throughout weighs all its keys.
    const Expr *none = expr_integer(pool, ELEMENT_I32, 0);
    any = expr_less(pool, none, any);
    Tensor *firsts = node_add_value(graph, node, expr_select(pool, any, first, none));
    Tensor *ends = node_add_value(
        graph, node, expr_select(pool, any, end, expr_integer(pool, ELEMENT_I32, INT32_MAX)));

    // One tensor takes one binding.
    const Expr *dims[MAX_LOOPS];
    for (int i = 0; i < rows.rank; i++) {
        dims[i] = rows.dims[i];
    }
    dims[rows.rank] = expr_size(pool, 2);
    const Expr *is_first = expr_less(pool, expr_counter(pool, OP_INDEX, rows.rank, dims[rows.rank]),
                                     expr_size(pool, 1));
    const Expr *bound = read_in_place(pool, firsts);
    return graph_map(graph, shape_of(graph, rows.rank + 1, dims),
                     expr_select(pool, is_first, bound, read_in_place(pool, ends)));
}

// Sets the bounds from a pass over the mask.
static void search_bounds(Graph *graph, Node *node, const Expr *key, const Expr *mask,
                          double limit) {
    ExprPool *pool = graph->pool;
    const Expr *keys = key->operands[0];
    ExprList counters = counters_used(graph, node, mask->indices, 0);
    Shape rows = shape_of(graph, counters.count, counters.items);
    const Expr *indices[MAX_LOOPS] = {0};
    for (int i = 0; i < counters.count; i++) {
        rows.dims[i] = counters.items[i]->operands[0];
        indices[counters.items[i]->value] = expr_counter(pool, OP_INDEX, i, rows.dims[i]);
    }
    Tensor *bounds =
        add_bounds(graph, rows, key, expr_substitute(pool, mask, (Bindings){indices}), limit);
    const Expr *zero = expr_size(pool, 0);
    PUSH(graph->arena, &counters, zero);
    const Expr *first = expr_convert(pool, ELEMENT_INDEX, expr_read(pool, bounds, counters.items));
    counters.items[rows.rank] = expr_size(pool, 1);
    const Expr *end = expr_convert(pool, ELEMENT_INDEX, expr_read(pool, bounds, counters.items));
    node->attention.first = expr_maximum(pool, first, zero);
    node->attention.end = expr_minimum(pool, end, keys);
}

// The largest magnitude of a query's or a key's elements.
static const Expr *add_largest(Graph *graph, const Node *node, const Expr *factor) {
    ExprPool *pool = graph->pool;
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *steps[MAX_LOOPS] = {0};
    ExprList counters = counters_used(graph, node, factor->indices, factor->steps);
    Shape all = renumber_counters(graph, counters, OP_STEP, indices, steps);
    const Expr *size =
        expr_unary(pool, OP_ABS, expr_substitute(pool, factor, (Bindings){indices, steps}));
    const Expr *zero = expr_float(pool, ELEMENT_F32, 0);
    return read_in_place(pool, graph_reduce(graph, (Shape){0}, all, OP_MAXIMUM, zero, size));
}

// Whether the parts of a score that are not its mask stay below `limit`, for products up to
// `largest`.
static const Expr *stays_small(ExprPool *pool, const Expr *score, const Expr *largest,
                               double limit) {
    const Expr *small = expr_boolean(pool, true);
    for (int i = 0; score->steps && i < score->count; i++) {
        small = score->operands[i]->uses & USES_ITEM
                    ? expr_and(pool, small, stays_small(pool, score->operands[i], largest, limit))
                    : small;
    }
    const Expr *ends[] = {largest, expr_unary(pool, OP_NEGATE, largest)};
    for (int i = 0; !score->steps && i < 2; i++) {
        const Expr *size =
            expr_unary(pool, OP_ABS, expr_substitute(pool, score, (Bindings){.items = &ends[i]}));
        small = expr_and(pool, small, expr_less(pool, size, expr_float(pool, size->type, limit)));
    }
    return small;
}

// Takes all the keys in the calls whose scores could make up for a mask of `limit`.
static void check_scores(Graph *graph, Node *node, double limit) {
    ExprPool *pool = graph->pool;
    Attention *attention = &node->attention;
    const Expr *query = add_largest(graph, node, attention->query);
    const Expr *product = expr_multiply(pool, query, add_largest(graph, node, attention->key));
    product = expr_multiply(pool, product,
                            expr_convert(pool, ELEMENT_F32, node->steps.dims[ATTENTION_DEPTH]));
    const Expr *largest = read_in_place(pool, graph_map(graph, (Shape){0}, product));
    const Expr *small = stays_small(pool, attention->score, largest, -limit * SCORE_SHARE);
    attention->first = expr_select(pool, small, attention->first, expr_size(pool, 0));
    attention->end = expr_select(pool, small, attention->end, node->steps.dims[ATTENTION_KEYS]);
}

void attention_bound_keys(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    Attention *attention = &node->attention;
    const Expr *keys = node->steps.dims[ATTENTION_KEYS];
    const Expr *mask = mask_of(pool, attention->score);
    const Expr *key = expr_counter(pool, OP_STEP, ATTENTION_KEYS, keys);
    if (!mask || !mask->steps || keys->max < LEAST_BOUNDED_KEYS ||
        solve_bounds(pool, key, mask, MASKED, attention)) {
        return;
    }
    uint32_t queries = attention->query->indices & ~attention->key->indices;
    int budget = MOST_MASK_MAPS;
    bool checks =
        keys->max >= LEAST_CHECKED_KEYS &&
        counters_estimate(graph, counters_used(graph, node, queries, 0)) >= LEAST_CHECKED_QUERIES;
    double highest = masking_value(pool, mask, &budget);
    if (highest > MASKED && !checks && !(mask->uses & USES_TENSOR)) {
        return;
    }
    double limit = checks ? highest : MASKED;
    if (!solve_bounds(pool, key, mask, limit, attention)) {
        search_bounds(graph, node, key, mask, limit);
    }
    if (limit > MASKED) {
        check_scores(graph, node, limit);
    }
}
