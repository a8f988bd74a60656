// What passes need to add reads and nodes to a graph that is already flattened.
#include "compiler/passes/passes.h"

typedef struct {
    ExprPool *pool;
    const Expr *guard;
    Rewriter rewriter;
} Guarder;

static const Expr *add_guard(void *context, const Expr *expr) {
    Guarder *guarder = context;
    if (expr->op != OP_LOAD) {
        return NULL;
    }
    const Expr *address = expr_rewrite(&guarder->rewriter, expr->operands[0]);
    const Expr *guard = expr_rewrite(&guarder->rewriter, expr->operands[1]);
    return expr_load(guarder->pool, expr->tensor, address,
                     expr_and(guarder->pool, guard, guarder->guard));
}

const Expr *expr_guard_loads(ExprPool *pool, const Expr *expr, const Expr *guard) {
    Guarder guarder = {pool, guard};
    guarder.rewriter = expr_rewriter(pool, add_guard, &guarder);
    return expr_rewrite(&guarder.rewriter, expr);
}

// `source` is all that the node reads.
static void finish_flat_node(Graph *graph, Node *node, const Expr *source) {
    ExprPool *pool = graph->pool;
    node->guard = expr_boolean(pool, true);
    PUSH(graph->arena, &node->position,
         shape_address(pool, node->domain, shape_counters(pool, OP_INDEX, node->domain)));
    node->fixed = expr_is_constant(shape_count(pool, node->domain)) &&
                  expr_is_constant(shape_count(pool, node->steps)) &&
                  !(source->uses & USES_SYMBOL) && expr_is_fixed(pool, source) &&
                  !graph->block->rare;
    normalize_dimensions(graph, node);
}

Tensor *add_flat_map(Graph *graph, Shape domain, const Expr *value) {
    Tensor *result = graph_map(graph, domain, value);
    finish_flat_node(graph, result->node, value);
    return result;
}

uint32_t stepped_axes(const Expr *read) {
    uint32_t stepped = 0;
    for (int i = 0; i < read->count; i++) {
        stepped |= (uint32_t)(read->operands[i]->steps != 0) << i;
    }
    return stepped;
}

const Expr *read_for_row(ExprPool *pool, Tensor *per_row, uint32_t stepped, const Expr *read) {
    const Expr *row[MAX_LOOPS];
    for (int i = 0, count = 0; i < read->count; i++) {
        row[count] = read->operands[i];
        count += !(stepped >> i & 1);
    }
    return expr_read(pool, per_row, row);
}

const Expr *read_by_rows(Graph *graph, Tensor *tensor, uint32_t stepped, Shape *domain,
                         Shape *steps) {
    Shape shape = tensor->shape;
    *domain = (Shape){0, NEW_ARRAY(graph->arena, const Expr *, shape.rank)};
    *steps = (Shape){0, NEW_ARRAY(graph->arena, const Expr *, shape.rank)};
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < shape.rank; i++) {
        Shape *part = stepped >> i & 1 ? steps : domain;
        position[i] = expr_counter(graph->pool, part == steps ? OP_STEP : OP_INDEX, part->rank,
                                   shape.dims[i]);
        part->dims[part->rank++] = shape.dims[i];
    }
    return expr_read(graph->pool, tensor, position);
}

ExprList counters_used(Graph *graph, const Node *node, uint32_t indices, uint32_t steps) {
    ExprList counters = {0};
    for (int side = 0; side < 2; side++) {
        Shape shape = side ? node->steps : node->domain;
        for (int i = 0; i < shape.rank; i++) {
            if (((side ? steps : indices) >> i & 1) && !expr_is(shape.dims[i], 1)) {
                PUSH(graph->arena, &counters,
                     expr_counter(graph->pool, side ? OP_STEP : OP_INDEX, i, shape.dims[i]));
            }
        }
    }
    return counters;
}

int64_t counters_estimate(Graph *graph, ExprList counters) {
    Shape shape = shape_of(graph, counters.count, counters.items);
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = counters.items[i]->operands[0];
    }
    return shape_estimate(shape);
}

Shape renumber_counters(Graph *graph, ExprList counters, Op op, const Expr **indices,
                        const Expr **steps) {
    Shape shape = shape_of(graph, counters.count, counters.items);
    for (int i = 0; i < counters.count; i++) {
        const Expr *counter = counters.items[i];
        shape.dims[i] = counter->operands[0];
        (counter->op == OP_STEP ? steps : indices)[counter->value] =
            expr_counter(graph->pool, op, i, shape.dims[i]);
    }
    return shape;
}

const Expr *add_flat_copy(Graph *graph, const Expr *value, ExprList counters) {
    ExprPool *pool = graph->pool;
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *steps[MAX_LOOPS] = {0};
    Shape shape = renumber_counters(graph, counters, OP_INDEX, indices, steps);
    Tensor *copy =
        add_flat_map(graph, shape, expr_substitute(pool, value, (Bindings){indices, steps}));
    return expr_load(pool, copy, shape_address(pool, shape, counters.items),
                     expr_boolean(pool, true));
}

const Expr *add_flat_sum(Graph *graph, const Expr *item, ExprList counters, ExprList summed,
                         const Expr *factor) {
    ExprPool *pool = graph->pool;
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *steps[MAX_LOOPS] = {0};
    Shape shape = renumber_counters(graph, counters, OP_INDEX, indices, steps);
    Shape along = renumber_counters(graph, summed, OP_STEP, indices, steps);
    item = expr_substitute(pool, item, (Bindings){indices, steps});
    Tensor *sums =
        graph_reduce(graph, shape, along, OP_ADD, expr_integer(pool, item->type, 0), item);
    factor = expr_substitute(pool, factor, (Bindings){indices, steps});
    sums->type = factor->type;
    const Expr **value = &sums->node->values.items[0];
    *value = expr_multiply(pool, expr_convert(pool, factor->type, *value), factor);
    finish_flat_node(graph, sums->node,
                     expr_multiply(pool, expr_convert(pool, factor->type, item), factor));
    return expr_load(pool, sums, shape_address(pool, shape, counters.items),
                     expr_boolean(pool, true));
}
