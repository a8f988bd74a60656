// Steps that must be taken in order cannot be shared among a GPU's invocations, and a driver may
// end an invocation that takes very many. So a counted loop takes them in several dispatches.
#include "compiler/gpu/passes/passes.h"

enum { DISPATCH_STEPS = 16384 };

// Opens a loop that carries `operands`. New nodes go into its body.
static Node *open_loop(Graph *graph, const Node *node, TensorList operands) {
    Node *loop = graph_node(graph, NODE_WHILE);
    Block *body = NEW(graph->arena, Block);
    loop->operands = operands;
    loop->size =
        expr_ceil_divide(graph->pool, shape_count(graph->pool, node->steps), DISPATCH_STEPS);
    loop->symbol = graph_symbol(graph, 0, loop->size->max - 1);
    PUSH(graph->arena, &loop->blocks, NULL);
    PUSH(graph->arena, &loop->blocks, body);
    FOR_EACH (operand, operands) {
        PUSH(graph->arena, &body->parameters,
             graph_tensor(graph, (*operand)->type, (*operand)->shape));
    }
    graph->block = body;
    return loop;
}

// A copy of the node, with no results yet, that takes the steps of one trip of the loop.
static Node *add_chunk(Graph *graph, const Node *node, const Node *loop) {
    ExprPool *pool = graph->pool;
    const Expr *first = expr_times(pool, loop->symbol, DISPATCH_STEPS);
    const Expr *left = expr_subtract(pool, shape_count(pool, node->steps), first);
    const Expr *length = expr_minimum(pool, expr_maximum(pool, left, expr_size(pool, 0)),
                                      expr_size(pool, DISPATCH_STEPS));
    const Expr *step = expr_add(pool, first, expr_counter(pool, OP_STEP, 0, length));
    Node *chunk = node_copy(graph, node);
    node_substitute(graph, chunk, (Bindings){.steps = shape_position(pool, node->steps, step)});
    chunk->steps = shape_of(graph, 1, &length);
    chunk->results = (TensorList){0};
    FOR_EACH (operand, loop->operands) {
        PUSH(graph->arena, &graph->block->yields,
             node_add_result(graph, chunk, (*operand)->type, (*operand)->shape));
    }
    PUSH(graph->arena, &graph->block->nodes, chunk);
    return chunk;
}

static void replace_scatter(Graph *graph, const Node *scatter) {
    Node *loop = open_loop(graph, scatter, scatter->operands);
    Node *chunk = add_chunk(graph, scatter, loop);
    chunk->operands.count = 0;
    FOR_EACH (parameter, graph->block->parameters) {
        PUSH(graph->arena, &chunk->operands, *parameter);
    }
    FOR_EACH (result, scatter->results) {
        (*result)->node = loop;
        PUSH(graph->arena, &loop->results, *result);
    }
}

static const Expr *storable(ExprPool *pool, const Expr *state) {
    return state->type == ELEMENT_INDEX ? expr_convert(pool, ELEMENT_I64, state) : state;
}

void fold_over_dispatches(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    TensorList initial = {0};
    FOR_EACH (fold, node->folds) {
        PUSH(graph->arena, &initial,
             add_flat_map(graph, node->domain, storable(pool, fold->initial)));
    }
    Block *outer = graph->block;
    Node *loop = open_loop(graph, node, initial);
    Node *chunk = add_chunk(graph, node, loop);
    chunk->values.count = 0;
    const Expr *point = chunk->position.items[0] =
        shape_address(pool, node->domain, shape_counters(pool, OP_INDEX, node->domain));
    const Expr *always = chunk->guard = expr_boolean(pool, true);
    const Expr **states = NEW_ARRAY(graph->arena, const Expr *, node->folds.count);
    for (int i = 0; i < node->folds.count; i++) {
        ElementType type = node->folds.items[i].next->type;
        Tensor *before = graph->block->parameters.items[i];
        chunk->folds.items[i].initial =
            expr_convert(pool, type, expr_load(pool, before, point, always));
        PUSH(graph->arena, &chunk->values, storable(pool, expr_leaf(pool, OP_STATE, type, i)));
        Tensor *after = node_add_result(graph, loop, before->type, before->shape);
        states[i] = expr_convert(pool, type, expr_load(pool, after, point, always));
    }
    graph->block = outer;
    node->folds.count = 0;
    node->steps.rank = 0;
    node->ordered = false;
    node_substitute(graph, node, (Bindings){.states = states});
}

static bool cut_if_long(void *context, Node *node) {
    Graph *graph = context;
    if (!(node->kind == NODE_SCATTER || (node->kind == NODE_COMPUTE && node->ordered)) ||
        shape_count(graph->pool, node->steps)->max <= DISPATCH_STEPS) {
        return true;
    }
    if (node->kind == NODE_SCATTER) {
        replace_scatter(graph, node);
        return false;
    }
    fold_over_dispatches(graph, node);
    return true;
}

void pass_ordered_steps(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, cut_if_long, graph);
}
