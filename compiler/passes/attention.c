#include "compiler/passes/attention.h"

Node *attention_scoring(Graph *graph, const Attention *attention) {
    ExprPool *pool = graph->pool;
    Bindings moved = {attention->indices};
    Node *scoring = node_copy(graph, attention->scoring);
    scoring->domain = attention->scored;
    scoring->results.count = scoring->values.count = 0;
    Fold *fold = &scoring->folds.items[0];
    fold->initial = expr_substitute(pool, attention->initial, moved);
    fold->item =
        expr_substitute(pool, expr_multiply(pool, attention->queries, attention->keys), moved);
    scoring->position.items[0] =
        shape_address(pool, scoring->domain, shape_counters(pool, OP_INDEX, scoring->domain));
    scoring->guard = expr_boolean(pool, true);
    node_add_value(graph, scoring, expr_substitute(pool, attention->score, moved));
    return scoring;
}

Node *attention_mixing(Graph *graph, const Attention *attention, const Expr *sum,
                       const Expr *weight) {
    ExprPool *pool = graph->pool;
    Node *mixing = node_copy(graph, attention->mixing);
    replace_dimensions(graph, mixing, OP_INDEX, attention->mixed, attention->indices);
    const Expr *zero = expr_float(pool, ELEMENT_F32, 0);
    const Expr *mean = expr_divide(pool, sum, weight);
    const Expr *counts = attention->clears_nan
                             ? expr_less(pool, zero, weight)
                             : expr_less(pool, expr_size(pool, 0), mixing->steps.dims[0]);
    const Expr *state =
        expr_add(pool, mixing->folds.items[0].initial, expr_select(pool, counts, mean, zero));
    FOR_EACH (value, mixing->values) {
        *value = expr_substitute(pool, *value, (Bindings){.states = &state});
    }
    return mixing;
}

const Expr *attention_step_load(Graph *graph, const Attention *attention, Tensor *tensor) {
    ExprPool *pool = graph->pool;
    const Expr **point = shape_counters(pool, OP_INDEX, attention->scored);
    point[ATTENTION_LAST] = expr_counter(pool, OP_STEP, 0, attention->scored.dims[ATTENTION_LAST]);
    return expr_load(pool, tensor, shape_address(pool, attention->scored, point),
                     expr_boolean(pool, true));
}
