#include "compiler/plan/whole_loop.h"

typedef struct {
    Graph *graph;
    StoragePlan *storage;
    const Moves *moves;
    WholeLoop whole;
    Rewriter rewriter;
} Walk;

static Tensor *stand_in(const Walk *walk, const Tensor *tensor) {
    return storage_stand_in(walk->graph, walk->storage, storage_of(walk->storage, tensor));
}

static const Expr *load_stand_in(void *context, const Expr *expr) {
    Walk *walk = context;
    if (expr->op != OP_LOAD) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    const Expr *address = expr_rewrite(&walk->rewriter, expr->operands[0]);
    return expr_load(walk->graph->pool, stand_in(walk, expr->tensor), address,
                     expr_rewrite(&walk->rewriter, expr->operands[1]));
}

static const Expr *load_scalar(const Walk *walk, const Tensor *tensor) {
    ExprPool *pool = walk->graph->pool;
    return expr_load(pool, stand_in(walk, tensor), expr_size(pool, 0), expr_boolean(pool, true));
}

static void add_control(Walk *walk, ControlKind kind, const Expr *value, const Expr *symbol) {
    const Expr *unused = expr_size(walk->graph->pool, 0);
    Control control = {kind, walk->whole.stages.count, value ? value : unused,
                       symbol ? symbol : unused};
    PUSH(walk->graph->arena, &walk->whole.controls, control);
}

static void add_copies(Walk *walk, const Copies *copies) {
    Graph *graph = walk->graph;
    FOR_EACH (copy, *copies) {
        Tensor *from = storage_stand_in(graph, walk->storage, copy->from);
        Tensor *to = storage_stand_in(graph, walk->storage, copy->to);
        Node *stage = NEW(graph->arena, Node);
        *stage =
            (Node){NODE_COMPUTE, .domain = to->shape, .guard = expr_boolean(graph->pool, true)};
        const Expr *address = shape_counters(graph->pool, OP_INDEX, to->shape)[0];
        PUSH(graph->arena, &stage->position, address);
        PUSH(graph->arena, &stage->values, expr_load(graph->pool, from, address, stage->guard));
        PUSH(graph->arena, &stage->results, to);
        PUSH(graph->arena, &walk->whole.stages, stage);
    }
}

static void add_kernel(Walk *walk, const Node *node) {
    Graph *graph = walk->graph;
    Node *stage = node_copy(graph, node);
    walk->rewriter = expr_rewriter(graph->pool, load_stand_in, walk);
    node_rewrite(graph, stage, &walk->rewriter);
    FOR_EACH (result, stage->results) {
        *result = stand_in(walk, *result);
    }
    PUSH(graph->arena, &walk->whole.stages, stage);
}

static void add_block(Walk *walk, const Block *block);

static void add_loop(Walk *walk, const Node *loop, const Moves *moves) {
    const Block *condition = loop->blocks.items[0];
    int first_test = walk->whole.node_count;
    if (condition) {
        add_block(walk, condition);
        add_control(walk, CONTROL_WHILE, load_scalar(walk, condition->yields.items[0]), NULL);
    } else {
        add_control(walk, CONTROL_FOR, loop->size, loop->symbol);
    }
    add_block(walk, loop->blocks.items[1]);
    add_copies(walk, &moves->after_blocks[1]);
    if (condition) {
        int end = walk->whole.node_count;
        walk->whole.node_count = first_test;
        add_block(walk, condition);
        walk->whole.node_count = end;
    }
    add_control(walk, CONTROL_END, NULL, NULL);
}

static void add_case(Walk *walk, const Node *node, const Moves *moves) {
    ExprPool *pool = walk->graph->pool;
    int last = node->blocks.count - 1;
    const Expr *otherwise =
        expr_unary(pool, OP_NOT, expr_within(pool, node->size, expr_size(pool, last)));
    for (int i = 0; i <= last; i++) {
        const Expr *named = expr_binary(pool, OP_EQUAL, node->size, expr_size(pool, i));
        add_control(walk, CONTROL_IF, i < last ? named : otherwise, NULL);
        add_block(walk, node->blocks.items[i]);
        add_copies(walk, &moves->after_blocks[i]);
        add_control(walk, CONTROL_END, NULL, NULL);
    }
}

static void add_block(Walk *walk, const Block *block) {
    FOR_EACH (each, block->nodes) {
        const Node *node = *each;
        const Moves *moves = &walk->moves[walk->whole.node_count++];
        add_copies(walk, &moves->before);
        if (node->kind == NODE_WHILE) {
            add_loop(walk, node, moves);
        } else if (node->kind == NODE_CASE) {
            add_case(walk, node, moves);
        } else if (node->kind == NODE_SIZE) {
            const Expr *read = load_scalar(walk, node->operands.items[0]);
            add_control(walk, CONTROL_LET, expr_convert(walk->graph->pool, ELEMENT_INDEX, read),
                        node->symbol);
        } else {
            add_kernel(walk, node);
        }
    }
}

WholeLoop whole_loop_of(Graph *graph, StoragePlan *storage, const Node *loop, const Moves *moves) {
    Walk walk = {graph, storage, moves, .whole.node_count = 1};
    add_loop(&walk, loop, moves);
    return walk.whole;
}
