// The walks that passes share.
#include "base/integer.h"
#include "compiler/passes/passes.h"

// Work on weights may give a result this large, however small its inputs are. Past it, a result
// that outgrows its inputs is computed at each call, so that narrow weights stay narrow.
enum { SMALL_FIXED_BYTES = 64 << 10 };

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

static void mark_live(const TensorList *tensors, bool *live) {
    FOR_EACH (tensor, *tensors) {
        live[(*tensor)->id] = true;
    }
}

static bool has_effect(const Node *node) {
    FOR_EACH (block, node->blocks) {
        for (int i = 0; *block && i < (*block)->nodes.count; i++) {
            if (has_effect((*block)->nodes.items[i])) {
                return true;
            }
        }
    }
    return node->kind == NODE_ASSERT;
}

static bool trim_node(Node *node, const bool *live) {
    int kept = 0;
    for (int i = 0; i < node->results.count; i++) {
        if (live[node->results.items[i]->id] && node->kind == NODE_COMPUTE) {
            node->results.items[kept] = node->results.items[i];
            node->values.items[kept] = node->values.items[i];
        }
        kept += live[node->results.items[i]->id];
    }
    if (node->kind == NODE_COMPUTE) {
        node->results.count = kept;
        node->values.count = kept;
    }
    return kept > 0 || node->kind == NODE_INPUT || node->kind == NODE_SIZE || has_effect(node);
}

static void sweep_block(Graph *graph, Block *block, bool *live) {
    mark_live(&block->yields, live);
    int first = block->nodes.count;
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        Node *node = block->nodes.items[i];
        if (!trim_node(node, live)) {
            continue;
        }
        block->nodes.items[--first] = node;
        TensorList inputs = node_inputs(graph, node);
        mark_live(&inputs, live);
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                sweep_block(graph, *inner, live);
            }
        }
    }
    if (first > 0) {
        block->nodes.items += first;
        block->nodes.count -= first;
        block->nodes.capacity -= first;
    }
}

void remove_dead_nodes(Graph *graph) {
    bool *live = NEW_ARRAY(graph->arena, bool, graph->tensor_count);
    FOR_EACH (result, graph->results) {
        live[result->tensor->id] = true;
    }
    sweep_block(graph, &graph->body, live);
}

static void count_block_readers(Graph *graph, const Block *block, int *readers) {
    FOR_EACH (tensor, block->yields) {
        readers[(*tensor)->id]++;
    }
    FOR_EACH (node, block->nodes) {
        TensorList inputs = node_inputs(graph, *node);
        FOR_EACH (input, inputs) {
            readers[(*input)->id]++;
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                count_block_readers(graph, *inner, readers);
            }
        }
    }
}

int *count_readers(Graph *graph) {
    int *readers = NEW_ARRAY(graph->arena, int, graph->tensor_count);
    count_block_readers(graph, &graph->body, readers);
    FOR_EACH (result, graph->results) {
        readers[result->tensor->id]++;
    }
    return readers;
}

bool tensor_is_fixed(const Tensor *tensor) {
    return tensor->node && (tensor->node->kind == NODE_WEIGHT || tensor->node->fixed);
}

bool expr_is_fixed(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->tensor && !tensor_is_fixed((*part)->tensor)) {
            return false;
        }
    }
    return true;
}

static bool mark_fixed(void *context, Node *node) {
    Graph *graph = context;
    if (node->kind != NODE_COMPUTE || node->fixed) {
        return true;
    }
    const Expr *bytes = tensor_bytes(graph->pool, node->results.items[0]);
    bool fixed = expr_is_constant(bytes) && expr_is_constant(shape_count(graph->pool, node->steps));
    int64_t input_bytes = 0;
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        const Tensor *input = (*part)->tensor;
        fixed &= !((*part)->uses & USES_SYMBOL) && (!input || tensor_is_fixed(input));
        if (fixed && input) {
            input_bytes = larger(input_bytes, tensor_bytes(graph->pool, input)->value);
        }
    }
    node->fixed = fixed && bytes->value <= larger(input_bytes, SMALL_FIXED_BYTES);
    return true;
}

void mark_fixed_nodes(Graph *graph) {
    visit_nodes(graph, mark_fixed, graph);
}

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
