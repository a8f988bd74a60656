// Changes the loops of a node without changing what it computes.
#include "compiler/passes/passes.h"

static Shape *loops_of(Node *node, Op op) {
    return op == OP_INDEX ? &node->domain : &node->steps;
}

void replace_dimensions(Graph *graph, Node *node, Op op, Shape dims, const Expr *const *old) {
    *loops_of(node, op) = dims;
    node_substitute(graph, node,
                    op == OP_INDEX ? (Bindings){.indices = old} : (Bindings){.steps = old});
}

void reshape_dimensions(Graph *graph, Node *node, Op op, int first, int removed, Shape added) {
    Shape old = *loops_of(node, op);
    const Expr *dims[MAX_LOOPS];
    int rank = old.rank - removed + added.rank;
    for (int i = 0; i < rank; i++) {
        if (i < first || i >= first + added.rank) {
            dims[i] = old.dims[i < first ? i : i - added.rank + removed];
        } else {
            dims[i] = added.dims[i - first];
        }
    }
    Shape shape = shape_of(graph, rank, dims);
    const Expr **counters = shape_counters(graph->pool, op, shape);
    const Expr **middle = shape_position(graph->pool, (Shape){removed, old.dims + first},
                                         shape_address(graph->pool, added, counters + first));
    const Expr *replacements[MAX_LOOPS];
    for (int i = 0; i < old.rank; i++) {
        if (i < first || i >= first + removed) {
            replacements[i] = counters[i < first ? i : i - removed + added.rank];
        } else {
            replacements[i] = middle[i - first];
        }
    }
    replace_dimensions(graph, node, op, shape, replacements);
}

bool sort_dimensions(Graph *graph, Node *node, Op op, const int64_t *keys, int *order) {
    Shape old = op == OP_INDEX ? node->domain : node->steps;
    Shape shape = shape_of(graph, old.rank, old.dims);
    const Expr *counters[MAX_LOOPS];
    bool changed = false;
    for (int i = 0; i < old.rank; i++) {
        int place = 0;
        for (int j = 0; j < old.rank; j++) {
            place += keys[j] < keys[i] || (keys[j] == keys[i] && j < i);
        }
        changed |= place != i;
        order[place] = i;
        shape.dims[place] = old.dims[i];
        counters[i] = expr_counter(graph->pool, op, place, old.dims[i]);
    }
    if (changed) {
        replace_dimensions(graph, node, op, shape, counters);
    }
    return changed;
}

static bool is_division(const Expr *expr) {
    return expr->type == ELEMENT_INDEX && (expr->op == OP_DIVIDE || expr->op == OP_REMAINDER);
}

// Splits one dimension whose counter is divided by a divisor of its extent.
static bool split_one(Graph *graph, Node *node, Op op) {
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        const Expr *counter = is_division(*part) ? (*part)->operands[0] : NULL;
        if (!counter || counter->op != op || loops_of(node, op)->rank >= MAX_LOOPS - 4) {
            continue;
        }
        const Expr *divisor = (*part)->operands[1];
        const Expr *halves[] = {expr_divide(graph->pool, counter->operands[0], divisor), divisor};
        if (expr_is_size(divisor) &&
            expr_multiply(graph->pool, halves[0], divisor) == counter->operands[0]) {
            reshape_dimensions(graph, node, op, (int)counter->value, 1, (Shape){2, halves});
            return true;
        }
    }
    return false;
}

static int count_divisions(Graph *graph, Node *node) {
    ExprList parts = node_parts(graph, node);
    int count = 0;
    FOR_EACH (part, parts) {
        count += is_division(*part) && !expr_is_size(*part);
    }
    return count;
}

void merge_dimensions(Graph *graph, Node *node, Op op) {
    for (int i = loops_of(node, op)->rank - 2; i >= 0; i--) {
        Shape shape = *loops_of(node, op);
        const Expr *both = expr_multiply(graph->pool, shape.dims[i], shape.dims[i + 1]);
        Node *trial = node_copy(graph, node);
        reshape_dimensions(graph, trial, op, i, 2, (Shape){1, &both});
        if (count_divisions(graph, trial) <= count_divisions(graph, node)) {
            *node = *trial;
        }
    }
}

void split_dimensions(Graph *graph, Node *node, Op op) {
    while (split_one(graph, node, op)) {
    }
}

void normalize_dimensions(Graph *graph, Node *node) {
    split_dimensions(graph, node, OP_INDEX);
    split_dimensions(graph, node, OP_STEP);
    merge_dimensions(graph, node, OP_INDEX);
    merge_dimensions(graph, node, OP_STEP);
}
