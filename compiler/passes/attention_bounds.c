// Finds the first and the last key that each query's mask lets through, so that a kernel can skip
// the blocks outside them.
#include "compiler/graph/polynomial.h"
#include "compiler/passes/attention.h"

enum { LEAST_BOUNDED_KEYS = 65 }; // fewer are one block

// A key weighs nothing if its mask is at most the first of these, or the second, which is the
// lowest f16, while another's is above the third.
static const double MASKED = -0.9e9;
static const double MASKED_HALF = -65504;
static const double UNMASKED = -1000;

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

static const Expr *is_masked(ExprPool *pool, const Expr *mask) {
    const Expr *is_low =
        expr_binary(pool, OP_LESS_EQUAL, mask, expr_float(pool, mask->type, MASKED));
    return expr_binary(
        pool, OP_OR, is_low,
        expr_binary(pool, OP_EQUAL, mask, expr_float(pool, mask->type, MASKED_HALF)));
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
static bool solve_bounds(ExprPool *pool, const Expr *key, const Expr *mask, Attention *attention) {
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
        !expr_is(is_masked(pool, outcomes[!truth]), 1) ||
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
static Tensor *add_bounds(Graph *graph, Shape rows, const Expr *key, const Expr *mask) {
    ExprPool *pool = graph->pool;
    Node *node = graph_node(graph, NODE_COMPUTE);
    node->domain = rows;
    node->steps = shape_of(graph, 1, key->operands);
    const Expr *counts = expr_unary(pool, OP_NOT, is_masked(pool, mask));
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

void attention_bound_keys(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *keys = node->steps.dims[ATTENTION_KEYS];
    const Expr *mask = mask_of(pool, node->attention.score);
    const Expr *key = expr_counter(pool, OP_STEP, ATTENTION_KEYS, keys);
    if (!mask || !mask->steps || keys->max < LEAST_BOUNDED_KEYS ||
        solve_bounds(pool, key, mask, &node->attention)) {
        return;
    }
    ExprList counters = counters_used(graph, node, mask->indices, 0);
    Shape rows = shape_of(graph, counters.count, counters.items);
    const Expr *indices[MAX_LOOPS] = {0};
    for (int i = 0; i < counters.count; i++) {
        rows.dims[i] = counters.items[i]->operands[0];
        indices[counters.items[i]->value] = expr_counter(pool, OP_INDEX, i, rows.dims[i]);
    }
    Tensor *bounds = add_bounds(graph, rows, key, expr_substitute(pool, mask, (Bindings){indices}));
    const Expr *zero = expr_size(pool, 0);
    PUSH(graph->arena, &counters, zero);
    const Expr *first = expr_convert(pool, ELEMENT_INDEX, expr_read(pool, bounds, counters.items));
    counters.items[rows.rank] = expr_size(pool, 1);
    const Expr *end = expr_convert(pool, ELEMENT_INDEX, expr_read(pool, bounds, counters.items));
    node->attention.first = expr_maximum(pool, first, zero);
    node->attention.end = expr_minimum(pool, end, keys);
}
