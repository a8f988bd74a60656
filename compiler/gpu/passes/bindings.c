// Fusion stays within a GPU's limit on bindings, but one operation may have more operands than
// that. Its node then leaves parts of its work to nodes before it.
#include "compiler/gpu/passes/passes.h"
#include "compiler/graph/fold.h"

typedef struct {
    Graph *graph;
    int limit;
} Binder;

static int count_bindings(Graph *graph, Node *node) {
    return node_inputs(graph, node).count + (node->kind == NODE_COMPUTE ? node->results.count : 0);
}

static int count_loads(Graph *graph, Node *node) {
    int count = 0;
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        count += (*part)->op == OP_LOAD;
    }
    return count;
}

static int count_tensors(Graph *graph, const Expr *expr) {
    Node holder = {.values = {&expr, 1, 1}};
    return node_inputs(graph, &holder).count;
}

typedef struct {
    const Expr *from, *to;
} Replacement;

static const Expr *replace(void *context, const Expr *expr) {
    const Replacement *replacement = context;
    return expr == replacement->from ? replacement->to : NULL;
}

static void replace_in_node(Graph *graph, Node *node, Replacement replacement) {
    Rewriter rewriter = expr_rewriter(graph->pool, replace, &replacement);
    node_rewrite(graph, node, &rewriter);
}

typedef int Measure(Graph *graph, Node *node);

// Whether the node measures less once this part is a load of its own.
static bool is_worth_storing(const Binder *binder, const Node *node, const Expr *part,
                             Measure *measure) {
    Graph *graph = binder->graph;
    if (part->type == ELEMENT_INDEX || (part->uses & (USES_STATE | USES_ITEM)) ||
        __builtin_popcount(part->indices) + __builtin_popcount(part->steps) > MAX_LOOPS) {
        return false;
    }
    int tensors = count_tensors(graph, part);
    if (tensors < 2 || tensors >= binder->limit) {
        return false;
    }
    Node *trial = node_copy(graph, node);
    int before = measure(graph, trial);
    replace_in_node(graph, trial,
                    (Replacement){part, expr_leaf(graph->pool, OP_VALUE, part->type, 0)});
    return measure(graph, trial) + 1 < before;
}

// Takes the smallest such part. One that is as large as all the node's work would cost too much.
static bool store_part(const Binder *binder, Node *node, Measure *measure) {
    Graph *graph = binder->graph;
    const Expr *best = NULL;
    int64_t least = node_estimate(node) + !node->steps.rank;
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        ExprList counters = counters_used(graph, node, (*part)->indices, (*part)->steps);
        int64_t points = counters_estimate(graph, counters);
        if (points < least && is_worth_storing(binder, node, *part, measure)) {
            best = *part;
            least = points;
        }
    }
    if (best) {
        ExprList counters = counters_used(graph, node, best->indices, best->steps);
        replace_in_node(graph, node, (Replacement){best, add_flat_copy(graph, best, counters)});
    }
    return best;
}

static void fit(const Binder *binder, Node *node);

// A copy of the node with no results yet.
static Node *folds_alone(Graph *graph, const Node *node) {
    ExprPool *pool = graph->pool;
    Node *folding = node_copy(graph, node);
    folding->results.count = folding->values.count = 0;
    folding->guard = expr_boolean(pool, true);
    folding->position.items[0] =
        shape_address(pool, node->domain, shape_counters(pool, OP_INDEX, node->domain));
    return folding;
}

// Makes a fold's final state a result, and returns the load of it.
static const Expr *add_stored_state(Graph *graph, Node *folding, int number) {
    ElementType type = folding->folds.items[number].next->type;
    Tensor *state = node_add_value(graph, folding, expr_leaf(graph->pool, OP_STATE, type, number));
    return expr_load(graph->pool, state, folding->position.items[0], folding->guard);
}

// The folds get a node of their own, and the old one becomes a map of their results.
static bool store_folds(const Binder *binder, Node *node) {
    Graph *graph = binder->graph;
    Node *folding = folds_alone(graph, node);
    const Expr **states = NEW_ARRAY(graph->arena, const Expr *, node->folds.count);
    for (int i = 0; i < node->folds.count; i++) {
        if (node->folds.items[i].next->type == ELEMENT_INDEX) {
            return false;
        }
        states[i] = add_stored_state(graph, folding, i);
    }
    if (!node->folds.count || count_bindings(graph, folding) >= count_bindings(graph, node)) {
        return false;
    }
    fit(binder, folding);
    PUSH(graph->arena, &graph->block->nodes, folding);
    node->folds.count = node->steps.rank = 0;
    node->ordered = false;
    node_substitute(graph, node, (Bindings){.states = states});
    return true;
}

// The last of several independent folds gets a node of its own.
static bool store_last_fold(const Binder *binder, Node *node) {
    Graph *graph = binder->graph;
    ExprPool *pool = graph->pool;
    int last = node->folds.count - 1;
    if (last < 1 || !folds_are_simple(pool, node)) {
        return false;
    }
    Node *folding = folds_alone(graph, node);
    Fold *fold = folding->folds.items;
    *fold = node->folds.items[--node->folds.count];
    const Expr *state = expr_leaf(pool, OP_STATE, fold->next->type, 0);
    fold->next = expr_binary(pool, fold->next->op, state, expr_leaf(pool, OP_ITEM, state->type, 0));
    folding->folds.count = 1;
    const Expr **states = NEW_ARRAY(graph->arena, const Expr *, last + 1);
    states[last] = add_stored_state(graph, folding, 0);
    fit(binder, folding);
    PUSH(graph->arena, &graph->block->nodes, folding);
    node_substitute(graph, node, (Bindings){.states = states});
    return true;
}

// The last result of a map gets a node of its own.
static bool store_result(const Binder *binder, Node *node) {
    Graph *graph = binder->graph;
    if (node->folds.count || node->results.count < 2) {
        return false;
    }
    Node *single = node_copy(graph, node);
    single->results.items[0] = node->results.items[--node->results.count];
    single->values.items[0] = node->values.items[--node->values.count];
    single->results.count = single->values.count = 1;
    single->results.items[0]->node = single;
    fit(binder, single);
    PUSH(graph->arena, &graph->block->nodes, single);
    return true;
}

static void fit(const Binder *binder, Node *node) {
    for (bool changed = true; changed && count_bindings(binder->graph, node) > binder->limit;) {
        changed = store_part(binder, node, count_bindings) ||
                  (node->kind == NODE_COMPUTE &&
                   (store_folds(binder, node) || store_last_fold(binder, node) ||
                    store_result(binder, node))) ||
                  store_part(binder, node, count_loads);
    }
}

static bool fit_if_kernel(void *context, Node *node) {
    if (node_is_kernel(node)) {
        fit(context, node);
    }
    return true;
}

void pass_bindings(Graph *graph, const Target *target) {
    if (target->bindings) {
        visit_nodes(graph, fit_if_kernel, &(Binder){graph, (int)target->bindings});
    }
}
