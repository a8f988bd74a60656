// An update of state, and the kernels that need it, wait until its input has no more readers. They
// cannot wait for a reader that needs them, or past a node that needs them and may define a size.
#include "compiler/passes/state.h"

typedef struct {
    Graph *graph;
    // By tensor id.
    bool *returned; // it becomes a result, perhaps after more updates
    bool *updates;  // it is the first result of an update of state
    int *readers;   // among the nodes of the open block that are still to come
    bool *waiting;  // its node is among those that wait
    bool *awaited;  // an update of it waits for its readers
} Delayer;

static void mark_returned(const Delayer *delayer, const Tensor *tensor) {
    while (tensor->node && !delayer->returned[tensor->id]) {
        delayer->returned[tensor->id] = true;
        const Node *node = tensor->node;
        int number = tensor_list_find(&node->results, tensor);
        for (int i = 0; node->kind == NODE_CASE && i < node->blocks.count; i++) {
            mark_returned(delayer, node->blocks.items[i]->yields.items[number]);
        }
        if (node->kind == NODE_SCATTER || node->kind == NODE_WHILE) {
            const Tensor *operand = node->operands.items[number];
            const Node *maker = operand->node;
            delayer->updates[tensor->id] = node->kind == NODE_SCATTER && number == 0 && maker &&
                                           (maker->kind == NODE_INPUT || maker->kind == NODE_ALIAS);
            tensor = operand;
        }
    }
}

static bool is_update(const Delayer *delayer, const Node *node) {
    return node->kind == NODE_SCATTER && delayer->updates[node->results.items[0]->id];
}

// With those of its blocks, and perhaps more than once.
static void list_uses(Graph *graph, Node *node, TensorList *uses) {
    TensorList inputs = node_inputs(graph, node);
    FOR_EACH (input, inputs) {
        PUSH(graph->arena, uses, *input);
    }
    FOR_EACH (block, node->blocks) {
        for (int i = 0; *block && i < (*block)->yields.count; i++) {
            PUSH(graph->arena, uses, (*block)->yields.items[i]);
        }
        for (int i = 0; *block && i < (*block)->nodes.count; i++) {
            list_uses(graph, (*block)->nodes.items[i], uses);
        }
    }
}

static void stop_waiting(const Delayer *delayer, Block *waiting, Block *block) {
    FOR_EACH (node, waiting->nodes) {
        FOR_EACH (result, (*node)->results) {
            delayer->waiting[(*result)->id] = false;
        }
        FOR_EACH (operand, (*node)->operands) {
            delayer->awaited[(*operand)->id] = false;
        }
        PUSH(delayer->graph->arena, &block->nodes, *node);
    }
    waiting->nodes.count = 0;
}

static void reorder(const Delayer *delayer, Block *block, const TensorList *uses) {
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    Block waiting = {0};
    int awaited_reads = 0;
    for (int i = 0; i < old.nodes.count; i++) {
        Node *node = old.nodes.items[i];
        bool waits = false;
        bool is_awaited = false;
        FOR_EACH (use, uses[i]) {
            delayer->readers[(*use)->id]--;
            waits |= delayer->waiting[(*use)->id];
            is_awaited |= delayer->awaited[(*use)->id];
            awaited_reads -= delayer->awaited[(*use)->id];
        }
        if (waits && (is_awaited || !node_is_kernel(node))) {
            stop_waiting(delayer, &waiting, block);
            awaited_reads = 0;
            waits = false;
        }
        int input = is_update(delayer, node) ? node->operands.items[0]->id : -1;
        if (input >= 0 && delayer->readers[input] && !delayer->awaited[input]) {
            delayer->awaited[input] = waits = true;
            awaited_reads += delayer->readers[input];
        }
        Block *place = waits ? &waiting : block;
        PUSH(delayer->graph->arena, &place->nodes, node);
        FOR_EACH (result, node->results) {
            delayer->waiting[(*result)->id] = waits;
        }
        if (!awaited_reads) {
            stop_waiting(delayer, &waiting, block);
        }
    }
}

static void delay_in_block(const Delayer *delayer, Block *block) {
    bool has_update = false;
    FOR_EACH (node, block->nodes) {
        has_update |= is_update(delayer, *node);
        for (int i = 0; (*node)->kind == NODE_CASE && i < (*node)->blocks.count; i++) {
            delay_in_block(delayer, (*node)->blocks.items[i]);
        }
    }
    if (!has_update) {
        return;
    }
    TensorList *uses = NEW_ARRAY(delayer->graph->arena, TensorList, block->nodes.count);
    for (int i = 0; i < block->nodes.count; i++) {
        list_uses(delayer->graph, block->nodes.items[i], &uses[i]);
        FOR_EACH (use, uses[i]) {
            delayer->readers[(*use)->id]++;
        }
    }
    reorder(delayer, block, uses);
}

const bool *delay_state_updates(Graph *graph) {
    int count = graph->tensor_count;
    Delayer delayer = {graph,
                       NEW_ARRAY(graph->arena, bool, count),
                       NEW_ARRAY(graph->arena, bool, count),
                       NEW_ARRAY(graph->arena, int, count),
                       NEW_ARRAY(graph->arena, bool, count),
                       NEW_ARRAY(graph->arena, bool, count)};
    FOR_EACH (result, graph->results) {
        mark_returned(&delayer, result->tensor);
    }
    delay_in_block(&delayer, &graph->body);
    return delayer.updates;
}
