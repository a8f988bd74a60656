// A long reduction would leave most of a GPU idle, and a driver may end a thread that loops long.
#include "compiler/passes/split.h"

#include "compiler/gpu/passes/passes.h"
#include "compiler/graph/fold.h"

enum {
    LONG_STEPS = 8192,
    LONG_CODED_STEPS = 28672, // of a product of quantised weights, whose parts would cut its blocks
    PART_STEPS = 2048,
    ORDERED_PART_STEPS = 64, // which one thread takes alone
    FEW_RESULTS = 4,
};

static bool is_coded_product(Graph *graph, Node *node) {
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_CODE && (*part)->steps) {
            return shape_count(graph->pool, node->steps)->max <= LONG_CODED_STEPS;
        }
    }
    return false;
}

static bool split_if_long(void *context, Node *node) {
    Graph *graph = context;
    if (!can_split(node) || is_coded_product(graph, node)) {
        return true;
    }
    bool simple = folds_are_simple(graph->pool, node);
    // One workgroup must not be left with all of a tensor of unknown size.
    bool may_be_long = shape_estimate(node->domain) <= FEW_RESULTS &&
                       shape_count(graph->pool, node->steps)->max > LONG_STEPS;
    for (; may_be_long || shape_estimate(node->steps) > LONG_STEPS; may_be_long = false) {
        split_into_runs(graph, node, simple ? PART_STEPS : ORDERED_PART_STEPS);
    }
    return true;
}

void pass_split_for_workgroups(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, split_if_long, graph);
}
