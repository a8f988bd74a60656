// A reduction with few results and many steps would leave most threads idle.
#include "compiler/passes/split.h"

#include "compiler/cpu/passes/passes.h"

enum { FEW_RESULTS = 64, LONG_STEPS = 32768, PART_STEPS = 8192 };

static bool split_if_long(void *context, Node *node) {
    if (can_split(node) && shape_estimate(node->domain) <= FEW_RESULTS &&
        shape_estimate(node->steps) >= LONG_STEPS) {
        split_into_runs(context, node, PART_STEPS);
    }
    return true;
}

void pass_split_for_threads(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, split_if_long, graph);
}
