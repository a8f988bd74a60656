// The walk with which most passes rebuild the graph.
#include "compiler/passes/passes.h"

static void visit_block(Graph *graph, Block *block, NodeVisitor *visitor, void *context) {
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    FOR_EACH (node, old.nodes) {
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                visit_block(graph, *inner, visitor, context);
            }
        }
        graph->block = block;
        graph->location = (*node)->location;
        if (visitor(context, *node)) {
            PUSH(graph->arena, &block->nodes, *node);
        }
    }
}

void visit_nodes(Graph *graph, NodeVisitor *visitor, void *context) {
    visit_block(graph, &graph->body, visitor, context);
    graph->block = &graph->body;
}
