// Lets the nodes that have no register tile load whole vectors.
#include "compiler/cpu/schedule/vectors.h"

#include <math.h>

#include "compiler/cpu/passes/passes.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/split.h"

enum { SHORT_RUN = 16, MANY_RUNS = 64, COPY_USES = 4 };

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
    const Expr *steps[MAX_LOOPS] = {0};
    Split split = {node->steps.dims[number], .parts_last = true,
                   .steps = shape_of(graph, node->steps.rank, node->steps.dims),
                   .old_steps = steps};
    split.steps.dims[number] = expr_size(graph->pool, 1);
    steps[number] = split_part(graph, node, &split);
    split_reduction(graph, node, &split);
}

// A reduction over channels-last data, such as a group norm's, may have its neighbours in memory
// in a step that is shorter than a vector. That step is left to a second, small reduction, so that
// the first takes whole vectors across it and the results beside it.
static void lengthen_runs(Graph *graph, Node *node) {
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

// Replaces a load by one from a copy whose last dimensions are `inner`, if the copy is small beside
// the node's work and has no more than `most` elements.
static void copy_load(Graph *graph, Node *node, const Expr *load, ExprList inner, double most) {
    uint32_t indices = load->indices;
    uint32_t steps = load->steps;
    FOR_EACH (counter, inner) {
        indices &= ~(*counter)->indices;
        steps &= ~(*counter)->steps;
    }
    ExprList counters = counters_used(graph, node, indices, steps);
    FOR_EACH (counter, inner) {
        PUSH(graph->arena, &counters, *counter);
    }
    double count = 1;
    FOR_EACH (counter, counters) {
        count *= (double)expr_estimate((*counter)->operands[0]);
    }
    if (count > most || count * COPY_USES > (double)node_estimate(node)) {
        return;
    }
    const Expr *copy = add_flat_copy(graph, load, counters);
    ExprSlots slots = {0};
    node_slots(graph, node, &slots);
    FOR_EACH (slot, slots) {
        **slot = expr_replace(graph->pool, **slot, load, copy);
    }
}

// The last dimension or the last step, if the activations run along it. A fold stores so seldom
// that an earlier dimension will do as well.
static const Expr *find_activations(Graph *graph, Node *node, const ExprList *parts) {
    ExprList counters = counters_used(graph, node, UINT32_MAX, 0);
    if (node->steps.rank && counters.count) {
        const Expr *last = counters.items[--counters.count];
        PUSH(graph->arena, &counters,
             shape_counters(graph->pool, OP_STEP, node->steps)[node->steps.rank - 1]);
        PUSH(graph->arena, &counters, last);
    }
    for (int i = counters.count - 1; i >= 0 && (node->folds.count || i == counters.count - 1);
         i--) {
        if (!expr_is_constant(counters.items[i]) &&
            activations_run_along(graph->pool, parts, counters.items[i])) {
            return counters.items[i];
        }
    }
    return NULL;
}

// Weights that do not run along the vectors, as a depthwise convolution's may not, are turned.
static void turn_weights(Graph *graph, Node *node) {
    ExprList parts = node_parts(graph, node);
    const Expr *across = find_activations(graph, node, &parts);
    FOR_EACH (part, parts) {
        const Expr *load = *part;
        if (across && load->op == OP_LOAD && tensor_is_fixed(load->tensor) &&
            depends_on(load, across) && !is_contiguous(graph->pool, load->operands[0], across) &&
            !load->operands[0]->uses && expr_is(load->operands[1], 1) &&
            expr_is_constant(across->operands[0])) {
            copy_load(graph, node, load, (ExprList){&across, 1, 1},
                      (double)shape_estimate(load->tensor->shape));
        }
    }
}

static bool spans_both(ExprPool *pool, const Expr *address, const Expr *const *pair) {
    return is_contiguous(pool, address, pair[1]) &&
           polynomial_stride(pool, address, pair[0]) == pair[1]->operands[0];
}

// A last dimension that is shorter than a vector, like the channels of a norm's group, may be kept
// apart from the one before it only by small tensors. Those are spread over both.
static void merge_short_dimension(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    int last = node->domain.rank - 1;
    const Expr **pair = shape_counters(pool, OP_INDEX, node->domain) + last - 1;
    const Expr *extent = node->domain.dims[last];
    if (!expr_is_constant(extent) || extent->value >= SHORT_RUN || extent->value < 2 ||
        !spans_both(pool, node->position.items[0], pair)) {
        return;
    }
    ExprList parts = node_parts(graph, node);
    ExprList apart = {0};
    uint32_t both = pair[0]->indices | pair[1]->indices;
    FOR_EACH (part, parts) {
        const Expr *each = *part;
        bool is_load = each->op == OP_LOAD;
        if (!(each->indices & both) || (is_load && spans_both(pool, each->operands[0], pair))) {
            continue;
        }
        bool uses_position = each->type != ELEMENT_INDEX && !is_load && each->count &&
                             each->operands[0]->type == ELEMENT_INDEX;
        if (uses_position ||
            (is_load && (each->steps || (each->operands[0]->uses & USES_TENSOR) ||
                         shape_estimate(each->tensor->shape) * extent->value * SHORT_RUN >
                             node_estimate(node)))) {
            return;
        }
        if (is_load) {
            PUSH(graph->arena, &apart, each);
        }
    }
    FOR_EACH (load, apart) {
        copy_load(graph, node, *load, (ExprList){pair, 2, 2}, INFINITY);
    }
    normalize_dimensions(graph, node);
}

static bool prepare_node(void *context, Node *node) {
    Graph *graph = context;
    if (node->kind != NODE_COMPUTE || node->fixed || node->tile.rows || node->domain.rank == 0 ||
        node->domain.rank + node->steps.rank >= MAX_LOOPS - 4) {
        return true;
    }
    if (node->domain.rank > 1) {
        merge_short_dimension(graph, node);
    }
    turn_weights(graph, node);
    if (can_split(node) && node->steps.rank > 1 && folds_are_simple(graph->pool, node)) {
        lengthen_runs(graph, node);
    }
    return true;
}

void pass_vectors(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, prepare_node, graph);
}
