#include "compiler/graph/fold.h"

#include <math.h>

static const Expr *extreme(ExprPool *pool, ElementType type, bool highest) {
    if (type == ELEMENT_I1) {
        return expr_boolean(pool, highest);
    }
    // Conversion to an integer saturates.
    return expr_float(pool, type, highest ? INFINITY : -INFINITY);
}

const Expr *fold_identity(ExprPool *pool, const Node *node, int number, Op *op) {
    const Expr *next = node->folds.items[number].next;
    ElementType type = next->type;
    if (node->ordered || next->count != 2 || next->op < OP_ADD || type == ELEMENT_INDEX) {
        return NULL;
    }
    const Expr *state = expr_leaf(pool, OP_STATE, type, number);
    const Expr *item = expr_leaf(pool, OP_ITEM, type, number);
    if (!(next->operands[0] == state && next->operands[1] == item) &&
        !(next->operands[0] == item && next->operands[1] == state)) {
        return NULL;
    }
    *op = next->op;
    if (*op == OP_ADD || *op == OP_OR || *op == OP_XOR) {
        return expr_float(pool, type, -0.0);
    }
    if (*op == OP_MAXIMUM || *op == OP_MINIMUM || *op == OP_FAST_MAX) {
        return extreme(pool, type, *op == OP_MINIMUM);
    }
    if (*op == OP_AND || *op == OP_MULTIPLY) {
        return expr_integer(pool, type, *op == OP_AND ? -1 : 1);
    }
    return NULL;
}

bool folds_are_simple(ExprPool *pool, const Node *node) {
    for (int i = 0; i < node->folds.count; i++) {
        Op op = OP_ADD;
        if (!fold_identity(pool, node, i, &op)) {
            return false;
        }
    }
    return true;
}

bool fold_factors(const Node *node, const Expr *factors[2]) {
    if (node->ordered || node->folds.count != 1) {
        return false;
    }
    const Fold *fold = &node->folds.items[0];
    if (fold->next->op != OP_ADD || fold->next->depth != 1 ||
        fold->next->uses != (USES_STATE | USES_ITEM) || fold->item->op != OP_MULTIPLY) {
        return false;
    }
    factors[0] = fold->item->operands[0];
    factors[1] = fold->item->operands[1];
    return true;
}

int tile_first_row(const Node *node) {
    const Expr *right = node->folds.items[0].item->operands[1];
    int first = node->domain.rank - 1;
    while (first > 0 && !(right->indices >> (first - 1) & 1)) {
        first--;
    }
    return first;
}
