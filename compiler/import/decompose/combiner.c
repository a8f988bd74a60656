#include "compiler/import/decompose/combiner.h"

#include <math.h>

#include "compiler/graph/fold.h"

ExprList combiner_leaves(Builder *builder, Op op, ExprList like) {
    ExprList list = LIST_WITH_ROOM(builder->arena, const Expr *, like.count);
    for (int i = 0; i < like.count; i++) {
        PUSH(builder->arena, &list, expr_leaf(builder->pool, op, like.items[i]->type, i));
    }
    return list;
}

static const Expr *plain_next(ExprPool *pool, Op op, ElementType type, int number) {
    return expr_binary(pool, op, expr_leaf(pool, OP_STATE, type, number),
                       expr_leaf(pool, OP_ITEM, type, number));
}

const Expr *reduction_identity(ExprPool *pool, Op op, ElementType type) {
    if (op == OP_ADD || op == OP_MULTIPLY) {
        return expr_integer(pool, type, op == OP_MULTIPLY);
    }
    if (type == ELEMENT_I1) {
        return expr_boolean(pool, op == OP_MINIMUM || op == OP_AND);
    }
    return expr_float(pool, type, op == OP_MAXIMUM ? -INFINITY : INFINITY);
}

Combiner build_combiner(Builder *builder, Op op, ElementType type, int count) {
    Combiner combiner = LIST_WITH_ROOM(builder->arena, const Expr *, count);
    for (int i = 0; i < count; i++) {
        PUSH(builder->arena, &combiner, plain_next(builder->pool, op, type, i));
    }
    return combiner;
}

ExprList build_convert_each(Builder *builder, ExprList values, ExprList like) {
    ExprList converted = LIST_WITH_ROOM(builder->arena, const Expr *, values.count);
    for (int i = 0; i < values.count; i++) {
        PUSH(builder->arena, &converted,
             expr_convert(builder->pool, like.items[i]->type, values.items[i]));
    }
    return converted;
}

ExprList build_combine(Builder *builder, Combiner combiner, ExprList states, ExprList items) {
    Bindings bindings = {.states = build_convert_each(builder, states, combiner).items,
                         .items = build_convert_each(builder, items, combiner).items};
    ExprList results = LIST_WITH_ROOM(builder->arena, const Expr *, combiner.count);
    FOR_EACH (next, combiner) {
        PUSH(builder->arena, &results, expr_substitute(builder->pool, *next, bindings));
    }
    return results;
}

bool combiner_is_plain(Builder *builder, Combiner combiner) {
    Node trial = {0};
    FOR_EACH (next, combiner) {
        PUSH(builder->arena, &trial.folds, (Fold){.next = *next});
    }
    return folds_are_simple(builder->pool, &trial);
}

Combiner combiner_widened(Builder *builder, Combiner combiner) {
    if (!combiner_is_plain(builder, combiner)) {
        return combiner;
    }
    Combiner wide = LIST_WITH_ROOM(builder->arena, const Expr *, combiner.count);
    for (int i = 0; i < combiner.count; i++) {
        const Expr *next = combiner.items[i];
        ElementType type = next->op == OP_ADD ? element_widened(next->type) : next->type;
        PUSH(builder->arena, &wide, plain_next(builder->pool, next->op, type, i));
    }
    return wide;
}

ExprList build_select_each(Builder *builder, const Expr *condition, ExprList a, ExprList b) {
    ExprList chosen = {0};
    for (int i = 0; i < a.count; i++) {
        PUSH(builder->arena, &chosen,
             expr_select(builder->pool, condition, a.items[i], b.items[i]));
    }
    return chosen;
}
