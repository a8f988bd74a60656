// A scatter updates its operand in place only if nothing reads the old elements meanwhile or later.
// A copy would cost the whole tensor in each turn of a loop, or in each call that donates its
// state. So small reads of the operand move before such a scatter.
#include "compiler/passes/state.h"

// A read that moves has at most this share of the tensor's elements.
enum { LEAST_SAVING = 4 };

typedef struct {
    Graph *graph;
    const Node *scatter;
    int64_t most_points; // of a read that moves
    Node *reader;
    TensorList later; // defined by the scatter, or between it and the reader
    Rewriter rewriter;
} Hoister;

static bool is_known_before(Hoister *hoister, const Expr *load) {
    Node holder = {.values = {&load, 1, 1}};
    TensorList inputs = node_inputs(hoister->graph, &holder);
    FOR_EACH (input, inputs) {
        if (tensor_list_find(&hoister->later, *input) >= 0) {
            return false;
        }
    }
    return !(load->uses & (USES_STATE | USES_ITEM));
}

// Beside a read of static size, a dynamic tensor may be far larger than its estimate.
static bool is_small(Graph *graph, ExprList counters, const Tensor *tensor) {
    bool is_static = true;
    FOR_EACH (counter, counters) {
        is_static &= expr_is_constant((*counter)->operands[0]);
    }
    int64_t whole =
        is_static ? shape_count(graph->pool, tensor->shape)->max : shape_estimate(tensor->shape);
    return counters.count <= MAX_LOOPS &&
           LEAST_SAVING * counters_estimate(graph, counters) <= whole;
}

static const Expr *load_ahead(void *context, const Expr *expr) {
    Hoister *hoister = context;
    if (expr->op != OP_LOAD || tensor_list_find(&hoister->scatter->operands, expr->tensor) < 0) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    Graph *graph = hoister->graph;
    ExprList counters = counters_used(graph, hoister->reader, expr->indices, expr->steps);
    return is_small(graph, counters, expr->tensor) &&
                   counters_estimate(graph, counters) <= hoister->most_points &&
                   is_known_before(hoister, expr)
               ? add_flat_copy(graph, expr, counters)
               : NULL;
}

// `nodes` start with the scatter. New nodes go into the current block.
static void hoist_reads(Graph *graph, Node *const *nodes, int count, int64_t most_points) {
    enum { MOST_READERS = 64 };
    Hoister hoister = {graph, nodes[0], most_points};
    for (int i = 0; i < count && i < MOST_READERS; i++) {
        hoister.reader = nodes[i];
        TensorList inputs = node_inputs(graph, nodes[i]);
        FOR_EACH (operand, nodes[0]->operands) {
            if (node_is_kernel(nodes[i]) && tensor_list_find(&inputs, *operand) >= 0) {
                hoister.rewriter = expr_rewriter(graph->pool, load_ahead, &hoister);
                node_rewrite(graph, nodes[i], &hoister.rewriter);
                break;
            }
        }
        if (!node_is_kernel(nodes[i]) && nodes[i]->kind != NODE_ASSERT &&
            nodes[i]->kind != NODE_CHECK) {
            return; // it may define a size
        }
        FOR_EACH (result, nodes[i]->results) {
            PUSH(graph->arena, &hoister.later, *result);
        }
    }
}

static void free_operands(Graph *graph, const bool *state_updates, Block *block,
                          bool is_loop_body) {
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    for (int i = 0; i < old.nodes.count; i++) {
        Node *node = old.nodes.items[i];
        for (int k = 0; k < node->blocks.count; k++) {
            if (node->blocks.items[k]) {
                free_operands(graph, state_updates, node->blocks.items[k],
                              node->kind == NODE_WHILE && k == 1);
            }
        }
        if (node->kind == NODE_SCATTER &&
            (is_loop_body || state_updates[node->results.items[0]->id])) {
            graph->block = block;
            graph->location = node->location;
            // A call that donates nothing pays for these reads as well as for its copy.
            int64_t most = is_loop_body ? INT64_MAX : LEAST_SAVING * node_estimate(node);
            hoist_reads(graph, old.nodes.items + i, old.nodes.count - i, most);
        }
        PUSH(graph->arena, &block->nodes, node);
    }
}

void pass_in_place(Graph *graph, const Target *target) {
    (void)target;
    free_operands(graph, delay_state_updates(graph), &graph->body, false);
    graph->block = &graph->body;
}
