// A dispatch costs more than a turn of a loop over a few numbers. So such a loop becomes one
// kernel, which runs on one thread.
#include "compiler/cpu/passes/passes.h"

enum { MOST_NODES = 32, MOST_POINTS = 4096, MOST_TENSORS = 64 };

static bool is_small(Graph *graph, const Block *block, int64_t *points, TensorList *tensors) {
    FOR_EACH (each, block->nodes) {
        Node *node = *each;
        if (!node_is_kernel(node) || node->tile.rows || node->joined ||
            !expr_is_constant(shape_count(graph->pool, node->domain)) ||
            !expr_is_constant(shape_count(graph->pool, node->steps))) {
            return false;
        }
        *points += node_estimate(node);
        TensorList inputs = node_inputs(graph, node);
        FOR_EACH (input, inputs) {
            tensor_list_include(graph->arena, tensors, *input);
        }
    }
    return block->nodes.count <= MOST_NODES && *points <= MOST_POINTS &&
           tensors->count <= MOST_TENSORS;
}

static bool mark_if_small(void *context, Node *node) {
    int64_t points = 0;
    TensorList tensors = {0};
    if (node->kind == NODE_WHILE) {
        const Block *condition = node->blocks.items[0];
        Block *body = node->blocks.items[1];
        body->one_kernel = body->nodes.count && is_small(context, body, &points, &tensors) &&
                           (!condition || is_small(context, condition, &points, &tensors));
    }
    return true;
}

void pass_small_loops(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, mark_if_small, graph);
}
