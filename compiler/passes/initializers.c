// Moves the inputs, the weights and the work on weights alone to the front of the function.
#include "compiler/passes/passes.h"

typedef struct {
    Graph *graph;
    Block front;
} Mover;

static bool move_if_fixed(void *context, Node *node) {
    Mover *mover = context;
    bool moves = node->fixed || node->kind == NODE_WEIGHT || node->kind == NODE_INPUT;
    if (moves) {
        PUSH(mover->graph->arena, &mover->front.nodes, node);
    }
    return !moves;
}

void pass_initializers(Graph *graph, const Target *target) {
    (void)target;
    remove_dead_nodes(graph);
    mark_fixed_nodes(graph);
    Mover mover = {graph};
    visit_nodes(graph, move_if_fixed, &mover);
    FOR_EACH (node, graph->body.nodes) {
        PUSH(graph->arena, &mover.front.nodes, *node);
    }
    graph->body.nodes = mover.front.nodes;
}
