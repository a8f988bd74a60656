// Counts what uses each tensor, and removes what nothing uses.
#include "compiler/passes/passes.h"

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
    return node->kind == NODE_ASSERT || node->kind == NODE_CHECK;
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
    bool defines_sizes = node->kind == NODE_INPUT || node->kind == NODE_SIZE ||
                         node->kind == NODE_SEED || (node->kind == NODE_CASE && node->values.count);
    return kept > 0 || defines_sizes || has_effect(node);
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
