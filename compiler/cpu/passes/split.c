// A reduction with few results and many steps would leave most threads idle.
#include "compiler/passes/split.h"

#include "compiler/cpu/passes/passes.h"

enum { FEW_RESULTS = 64, LONG_STEPS = 32768, PART_STEPS = 8192 };

// Whether taking the steps as one run would leave a division in an address or a test.
static bool divides_steps(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *total = shape_count(pool, node->steps);
    Bindings as_one = {
        .steps = shape_position(pool, node->steps, expr_counter(pool, OP_STEP, 0, total))};
    ExprList roots = {0};
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        const Expr *each = *part;
        if (each->op == OP_READ || (op_is_comparison(each->op) && !(each->uses & USES_TENSOR))) {
            each = each->op == OP_READ ? shape_address(pool, each->tensor->shape, each->operands)
                                       : each;
            PUSH(graph->arena, &roots, expr_substitute(pool, each, as_one));
        }
    }
    parts = (ExprList){0};
    expr_list_parts(pool, roots.items, roots.count, &parts);
    FOR_EACH (part, parts) {
        if (((*part)->op == OP_DIVIDE || (*part)->op == OP_REMAINDER) && (*part)->steps) {
            return true;
        }
    }
    return false;
}

static bool split_if_long(void *context, Node *node) {
    if (can_split(node) && shape_estimate(node->domain) <= FEW_RESULTS &&
        shape_estimate(node->steps) >= LONG_STEPS) {
        if (!divides_steps(context, node) || !split_rows(context, node, PART_STEPS)) {
            split_into_runs(context, node, PART_STEPS);
        }
    }
    return true;
}

void pass_split_for_threads(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, split_if_long, graph);
}
