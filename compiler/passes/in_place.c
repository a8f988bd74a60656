// A scatter updates its operand in place only if nothing reads the old elements meanwhile or later.
// In a loop, a copy would cost the whole tensor in each turn. So small reads of it move before it.
#include "compiler/passes/passes.h"

// A read that moves has at most this share of the tensor's elements.
enum { LEAST_SAVING = 4 };

typedef struct {
    Graph *graph;
    const Node *scatter;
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
    return is_small(graph, counters, expr->tensor) && is_known_before(hoister, expr)
               ? add_flat_copy(graph, expr, counters)
               : NULL;
}

// `nodes` start with the scatter. New nodes go into the current block.
static void hoist_reads(Graph *graph, Node *const *nodes, int count) {
    enum { MOST_READERS = 64 };
    Hoister hoister = {graph, nodes[0]};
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

static bool free_operands(void *context, Node *loop) {
    Graph *graph = context;
    if (loop->kind != NODE_WHILE) {
        return true;
    }
    Block *outer = graph->block;
    Block *body = graph->block = loop->blocks.items[1];
    Block old = *body;
    body->nodes = (__typeof__(body->nodes)){0};
    for (int i = 0; i < old.nodes.count; i++) {
        if (old.nodes.items[i]->kind == NODE_SCATTER) {
            graph->location = old.nodes.items[i]->location;
            hoist_reads(graph, old.nodes.items + i, old.nodes.count - i);
        }
        PUSH(graph->arena, &body->nodes, old.nodes.items[i]);
    }
    graph->block = outer;
    return true;
}

void pass_in_place(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, free_operands, graph);
}
