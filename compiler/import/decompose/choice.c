#include "compiler/import/decompose/choice.h"

#include "base/integer.h"

bool size_is_over(ExprPool *pool, const Expr *size, int symbols) {
    ExprList parts = {0};
    expr_list_parts(pool, &size, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && (*part)->value >= symbols) {
            return false;
        }
    }
    return true;
}

const Expr *build_chosen_size(Builder *builder, Node *choice, const Expr *const sizes[2],
                              int symbols) {
    ExprPool *pool = builder->pool;
    const Expr *taken = choice->size->op == OP_SELECT ? choice->size->operands[0]
                                                      : expr_boolean(pool, choice->size->value);
    const Expr *size = expr_select(pool, taken, sizes[1], sizes[0]);
    if (size_is_over(pool, size, symbols)) {
        return size;
    }
    Block *const *blocks = choice->blocks.items;
    for (int i = 0; i < choice->values.count; i++) {
        if (blocks[0]->sizes.items[i] == sizes[0] && blocks[1]->sizes.items[i] == sizes[1]) {
            return choice->values.items[i];
        }
    }
    const Expr *symbol =
        graph_symbol(builder->graph, larger(size->min, 0), smaller(size->max, INDEX_LIMIT));
    PUSH(builder->arena, &choice->values, symbol);
    PUSH(builder->arena, &blocks[0]->sizes, sizes[0]);
    PUSH(builder->arena, &blocks[1]->sizes, sizes[1]);
    return symbol;
}

Node *build_choice(Builder *builder, const Expr *taken, Block *const blocks[2], int symbols) {
    ExprPool *pool = builder->pool;
    const Expr *one = expr_size(pool, 1);
    Node *node = graph_node(builder->graph, NODE_CASE);
    node->size = expr_select(pool, taken, one, expr_size(pool, 0));
    PUSH(builder->arena, &node->blocks, blocks[0]);
    PUSH(builder->arena, &node->blocks, blocks[1]);
    for (int i = 0; i < blocks[0]->yields.count; i++) {
        Shape no = blocks[0]->yields.items[i]->shape;
        Shape yes = blocks[1]->yields.items[i]->shape;
        Shape shape = {0};
        for (int axis = 0; axis < no.rank || axis < yes.rank; axis++) {
            const Expr *sizes[] = {axis < no.rank ? no.dims[axis] : one,
                                   axis < yes.rank ? yes.dims[axis] : one};
            shape =
                build_shape_plus(builder, shape, build_chosen_size(builder, node, sizes, symbols));
        }
        node_add_result(builder->graph, node, blocks[0]->yields.items[i]->type, shape);
    }
    return node;
}
