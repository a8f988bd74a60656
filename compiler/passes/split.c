#include "compiler/passes/split.h"

#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"

// Whole rows of the inner steps if they fit, and a divisor of the total if one is near.
static int64_t run_length(Shape steps, const Expr *total, int64_t wanted) {
    int64_t unit = 1;
    for (int i = steps.rank - 1; i > 0; i--) {
        if (!expr_is_constant(steps.dims[i]) || unit * steps.dims[i]->value > wanted) {
            break;
        }
        unit *= steps.dims[i]->value;
    }
    int64_t most = wanted / unit * unit;
    for (int64_t length = most; expr_is_constant(total) && length > most / 2; length -= unit) {
        if (total->value % length == 0 && length % 16 == 0) {
            return length;
        }
    }
    return most;
}

// With no identity to start from, a part starts from its first item and takes the rest in order.
static void start_from_first_item(Graph *graph, Node *partial, const Expr *valid) {
    ExprPool *pool = graph->pool;
    const Expr *zero = expr_size(pool, 0);
    const Expr *step = expr_counter(pool, OP_STEP, 0, partial->steps.dims[0]);
    const Expr *counts = expr_and(pool, valid, expr_less(pool, zero, step));
    const Expr **items = NEW_ARRAY(graph->arena, const Expr *, partial->folds.count);
    for (int i = 0; i < partial->folds.count; i++) {
        items[i] = partial->folds.items[i].item;
    }
    for (int i = 0; i < partial->folds.count; i++) {
        Fold *fold = &partial->folds.items[i];
        const Expr *next = expr_substitute(pool, fold->next, (Bindings){.items = items});
        fold->initial = expr_substitute(pool, fold->item, (Bindings){.steps = &zero});
        fold->next = expr_select(pool, counts, next, expr_leaf(pool, OP_STATE, next->type, i));
        fold->item = NULL;
    }
    partial->ordered = true;
}

// A product stays one, so that a contraction's parts are tiled too.
static const Expr *mask_item(ExprPool *pool, const Node *node, Fold part, const Expr *valid) {
    const Expr *factors[2];
    if (!fold_factors(node, factors) || part.item->op != OP_MULTIPLY) {
        return expr_select(pool, valid, part.item, part.initial);
    }
    const Expr *zero = expr_integer(pool, part.item->type, 0);
    const Expr *left = expr_select(pool, valid, part.item->operands[0], part.initial);
    return expr_multiply(pool, left, expr_select(pool, valid, part.item->operands[1], zero));
}

const Expr *split_part(Graph *graph, const Node *node, const Split *split) {
    return expr_counter(graph->pool, OP_INDEX, split->parts_last ? node->domain.rank : 0,
                        split->parts);
}

// The node that folds each part.
static Node *add_partial_node(Graph *graph, const Node *node, const Split *split) {
    ExprPool *pool = graph->pool;
    int first = !split->parts_last;
    const Expr *dims[MAX_LOOPS];
    dims[first ? 0 : node->domain.rank] = split->parts;
    for (int i = 0; i < node->domain.rank; i++) {
        dims[first + i] = node->domain.dims[i];
    }
    Node *partial = graph_node(graph, NODE_COMPUTE);
    partial->domain = shape_of(graph, node->domain.rank + 1, dims);
    partial->fixed = node->fixed;
    partial->half_precision = node->half_precision;
    partial->steps = shape_of(graph, split->steps.rank, split->steps.dims);
    Bindings moved = {shape_counters(pool, OP_INDEX, partial->domain) + first, split->old_steps};
    bool simple = folds_are_simple(pool, node);
    for (int i = 0; i < node->folds.count; i++) {
        Fold fold = node->folds.items[i];
        fold.item = expr_substitute(pool, fold.item, moved);
        if (simple) {
            Op op = OP_ADD;
            fold.initial = fold_identity(pool, node, i, &op);
            fold.item = split->valid ? mask_item(pool, node, fold, split->valid) : fold.item;
        }
        PUSH(graph->arena, &partial->folds, fold);
        node_add_value(graph, partial, expr_leaf(pool, OP_STATE, fold.next->type, i));
    }
    if (!simple) {
        start_from_first_item(graph, partial,
                              split->valid ? split->valid : expr_boolean(pool, true));
    }
    return partial;
}

Node *split_reduction(Graph *graph, Node *node, const Split *split) {
    ExprPool *pool = graph->pool;
    Node *partial = add_partial_node(graph, node, split);
    bool flattened = node->position.count > 0;
    if (flattened) {
        partial->guard = expr_boolean(pool, true);
        const Expr **indices = shape_counters(pool, OP_INDEX, partial->domain);
        PUSH(graph->arena, &partial->position, shape_address(pool, partial->domain, indices));
    }

    node->steps = shape_of(graph, 1, &split->parts);
    int first = !split->parts_last;
    const Expr *position[MAX_LOOPS];
    position[first ? 0 : node->domain.rank] = expr_counter(pool, OP_STEP, 0, split->parts);
    for (int i = 0; i < node->domain.rank; i++) {
        position[first + i] = expr_counter(pool, OP_INDEX, i, node->domain.dims[i]);
    }
    for (int i = 0; i < node->folds.count; i++) {
        Tensor *sums = partial->results.items[i];
        node->folds.items[i].item =
            flattened ? expr_load(pool, sums, shape_address(pool, partial->domain, position),
                                  partial->guard)
                      : expr_read(pool, sums, position);
    }
    if (flattened) {
        normalize_dimensions(graph, partial);
    }
    return partial;
}

bool can_split(const Node *node) {
    bool can = node->kind == NODE_COMPUTE && !node->ordered && node->domain.rank < MAX_LOOPS;
    FOR_EACH (fold, node->folds) {
        can &= fold->next->type != ELEMENT_INDEX;
    }
    return can;
}

bool split_rows(Graph *graph, Node *node, int64_t length) {
    ExprPool *pool = graph->pool;
    Shape old = node->steps;
    int cut = old.rank - 1;
    for (; cut > 0 && expr_is_constant(old.dims[cut]) && old.dims[cut]->value <= length; cut--) {
        length /= larger(old.dims[cut]->value, 1);
    }
    if (cut <= 0 || !folds_are_simple(pool, node)) {
        return false;
    }
    const Expr *extent = old.dims[cut];
    if (expr_is_constant(extent)) {
        length = ceil_divide(extent->value, ceil_divide(extent->value, length));
    }
    Shape parts = shape_of(graph, cut + 1, old.dims);
    parts.dims[cut] = expr_ceil_divide(pool, extent, length);
    Split split = {shape_count(pool, parts),
                   .steps = shape_of(graph, old.rank - cut, old.dims + cut)};
    split.steps.dims[0] = expr_minimum(pool, extent, expr_size(pool, length));
    const Expr **part = shape_position(pool, parts, split_part(graph, node, &split));
    const Expr **inner = shape_counters(pool, OP_STEP, split.steps);
    const Expr **steps = NEW_ARRAY(graph->arena, const Expr *, old.rank);
    for (int i = 0; i < old.rank; i++) {
        steps[i] = i < cut ? part[i] : inner[i - cut];
    }
    steps[cut] = expr_add(pool, expr_times(pool, part[cut], length), inner[0]);
    split.valid = expr_less(pool, steps[cut], extent);
    split.old_steps = steps;
    split_reduction(graph, node, &split);
    return true;
}

void split_into_runs(Graph *graph, Node *node, int64_t length) {
    ExprPool *pool = graph->pool;
    const Expr *total = shape_count(pool, node->steps);
    const Expr *extent = expr_size(pool, run_length(node->steps, total, length));
    Split split = {expr_ceil_divide(pool, total, extent->value), .steps = {1, &extent}};
    const Expr *start = expr_multiply(pool, split_part(graph, node, &split), extent);
    const Expr *step = expr_add(pool, start, expr_counter(pool, OP_STEP, 0, extent));
    split.valid = expr_less(pool, step, total);
    split.old_steps = shape_position(pool, node->steps, step);
    split_reduction(graph, node, &split);
}
