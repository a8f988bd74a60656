// Lets the nodes that have no register tile load whole vectors.
#include "compiler/schedule/cpu/vectors.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/passes.h"

enum { SHORT_RUN = 16, MANY_RUNS = 64, TURNED_WEIGHT_USES = 4 };

// Whether a load runs along `step`, and on from there along the last dimension of the domain.
static bool continues_in_domain(Graph *graph, Node *node, const Expr *step) {
    int last = node->domain.rank - 1;
    const Expr *index = expr_counter(graph->pool, OP_INDEX, last, node->domain.dims[last]);
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && is_contiguous(graph->pool, (*part)->operands[0], step) &&
            polynomial_stride(graph->pool, (*part)->operands[0], index) == step->operands[0]) {
            return true;
        }
    }
    return false;
}

static void leave_step(Graph *graph, Node *node, int number) {
    ExprPool *pool = graph->pool;
    const Expr *extent = node->steps.dims[number];
    Node *partial = graph_node(graph, NODE_COMPUTE);
    ExprList dims = {0};
    for (int i = 0; i <= node->domain.rank; i++) {
        PUSH(graph->arena, &dims, i < node->domain.rank ? node->domain.dims[i] : extent);
    }
    partial->domain = (Shape){dims.count, dims.items};
    partial->steps = shape_of(graph, node->steps.rank, node->steps.dims);
    partial->steps.dims[number] = expr_size(pool, 1);
    const Expr **position = shape_counters(pool, OP_INDEX, partial->domain);
    const Expr *steps[MAX_LOOPS] = {0};
    steps[number] = position[node->domain.rank];
    partial->guard = expr_boolean(pool, true);
    PUSH(graph->arena, &partial->position, shape_address(pool, partial->domain, position));

    position[node->domain.rank] = expr_counter(pool, OP_STEP, 0, extent);
    const Expr *address = shape_address(pool, partial->domain, position);
    for (int i = 0; i < node->folds.count; i++) {
        Fold *fold = &node->folds.items[i];
        Op op = OP_ADD;
        PUSH(graph->arena, &partial->folds,
             (Fold){fold_identity(pool, node, i, &op),
                    expr_substitute(pool, fold->item, (Bindings){.steps = steps}), fold->next});
        Tensor *sums =
            node_add_value(graph, partial, expr_leaf(pool, OP_STATE, fold->next->type, i));
        fold->item = expr_load(pool, sums, address, partial->guard);
    }
    node->steps = shape_of(graph, 1, &extent);
    normalize_dimensions(graph, partial);
}

// A reduction over channels-last data, such as a group norm's, may have its neighbours in memory
// in a step that is shorter than a vector. That step is left to a second, small reduction, so that
// the first takes whole vectors across it and the results beside it.
static void lengthen_runs(Graph *graph, Node *node) {
    FOR_EACH (fold, node->folds) {
        if (fold->next->type == ELEMENT_INDEX) {
            return;
        }
    }
    for (int i = 0; i < node->steps.rank; i++) {
        const Expr *extent = node->steps.dims[i];
        if (expr_is_constant(extent) && extent->value > 1 && extent->value < SHORT_RUN &&
            shape_estimate(node->steps) >= MANY_RUNS * extent->value &&
            continues_in_domain(graph, node, expr_counter(graph->pool, OP_STEP, i, extent))) {
            leave_step(graph, node, i);
            return;
        }
    }
}

static bool activations_run_along(ExprPool *pool, const ExprList *parts, const Expr *counter) {
    FOR_EACH (part, *parts) {
        if ((*part)->op == OP_LOAD && !tensor_is_fixed((*part)->tensor) &&
            is_contiguous(pool, (*part)->operands[0], counter)) {
            return true;
        }
    }
    return false;
}

// Weights that do not run along the vectors, as a depthwise convolution's may not, are turned.
static void turn_weight(Graph *graph, Node *node, const Expr *load, const Expr *across) {
    if (load->op != OP_LOAD || !tensor_is_fixed(load->tensor) || !depends_on(load, across) ||
        is_contiguous(graph->pool, load->operands[0], across) || load->operands[0]->uses ||
        !expr_is(load->operands[1], 1)) {
        return;
    }
    ExprList counters =
        counters_used(graph, node, load->indices & ~across->indices, load->steps & ~across->steps);
    PUSH(graph->arena, &counters, across);
    double count = 1;
    FOR_EACH (counter, counters) {
        count *= (double)(*counter)->operands[0]->max;
    }
    if (count > (double)shape_estimate(load->tensor->shape) ||
        count * TURNED_WEIGHT_USES > (double)node_estimate(node)) {
        return;
    }
    const Expr *turned = add_flat_copy(graph, load, counters);
    ExprSlots slots = {0};
    node_slots(graph, node, &slots);
    FOR_EACH (slot, slots) {
        **slot = expr_replace(graph->pool, **slot, load, turned);
    }
}

// Vectors run along the last dimension or else the last step, if the activations do.
static void turn_weights(Graph *graph, Node *node) {
    ExprList parts = node_parts(graph, node);
    for (int side = 0; side < 2; side++) {
        Shape shape = side ? node->steps : node->domain;
        const Expr *across = shape.rank ? expr_counter(graph->pool, side ? OP_STEP : OP_INDEX,
                                                       shape.rank - 1, shape.dims[shape.rank - 1])
                                        : NULL;
        if (across && !expr_is_constant(across) &&
            activations_run_along(graph->pool, &parts, across)) {
            FOR_EACH (part, parts) {
                turn_weight(graph, node, *part, across);
            }
            return;
        }
    }
}

static bool prepare_node(void *context, Node *node) {
    Graph *graph = context;
    if (node->kind != NODE_COMPUTE || node->fixed || node->tile.rows || node->domain.rank == 0 ||
        node->domain.rank + node->steps.rank >= MAX_LOOPS - 4) {
        return true;
    }
    turn_weights(graph, node);
    if (!node->ordered && node->steps.rank > 1 && folds_are_simple(graph->pool, node)) {
        lengthen_runs(graph, node);
    }
    return true;
}

void pass_vectors(Graph *graph, const Target *target) {
    if (target->family == TARGET_X86) {
        visit_nodes(graph, prepare_node, graph);
    }
}
