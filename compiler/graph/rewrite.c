// Walks over expressions that visit each shared part once.
#include <assert.h>

#include "compiler/graph/intern.h"

Rewriter expr_rewriter(ExprPool *pool, ExprRule *rule, void *context) {
    return (Rewriter){pool, rule, context, ++pool->epoch};
}

static const Expr *rebuild(Rewriter *rewriter, const Expr *expr) {
    const Expr *operands[MAX_LOOPS];
    bool changed = false;
    for (int i = 0; i < expr->count; i++) {
        operands[i] = expr_rewrite(rewriter, expr->operands[i]);
        changed |= operands[i] != expr->operands[i];
    }
    if (!changed) {
        return expr;
    }
    if (expr->op == OP_READ) {
        return expr_read(rewriter->pool, expr->tensor, operands);
    }
    if (expr->op == OP_LOAD) {
        assert(expr->count == 2);
        return expr_load_as(rewriter->pool, expr->type, expr->tensor, operands[0], operands[1]);
    }
    if (expr->op < OP_ADD) {
        return expr_counter(rewriter->pool, expr->op, (int)expr->value, operands[0]);
    }
    return expr_apply(rewriter->pool, expr->op, expr->type, operands);
}

const Expr *expr_rewrite(Rewriter *rewriter, const Expr *expr) {
    if (!expr) {
        return NULL;
    }
    Mark mark = rewriter->pool->marks.items[expr->id];
    if (mark.epoch == rewriter->epoch) {
        return mark.result;
    }
    const Expr *result = rewriter->rule(rewriter->context, expr);
    result = result ? result : rebuild(rewriter, expr);
    rewriter->pool->marks.items[expr->id] = (Mark){rewriter->epoch, result};
    return result;
}

const Expr *expr_bind(void *bindings, const Expr *expr) {
    const Bindings *bound = bindings;
    const Expr *const *table = NULL;
    if (expr->op == OP_INDEX) {
        table = bound->indices;
    } else if (expr->op == OP_STEP) {
        table = bound->steps;
    } else if (expr->op == OP_STATE) {
        table = bound->states;
    } else if (expr->op == OP_ITEM) {
        table = bound->items;
    }
    if (table && table[expr->value]) {
        return table[expr->value];
    }
    return expr->indices || expr->steps || (expr->uses & (USES_STATE | USES_ITEM)) ? NULL : expr;
}

const Expr *expr_substitute(ExprPool *pool, const Expr *expr, Bindings bindings) {
    Rewriter rewriter = expr_rewriter(pool, expr_bind, &bindings);
    return expr_rewrite(&rewriter, expr);
}

typedef struct {
    const Expr *from, *to;
} Replacement;

static const Expr *replace(void *context, const Expr *expr) {
    const Replacement *replacement = context;
    if (expr == replacement->from) {
        return replacement->to;
    }
    return expr->depth > replacement->from->depth ? NULL : expr;
}

const Expr *expr_replace(ExprPool *pool, const Expr *expr, const Expr *from, const Expr *to) {
    Replacement replacement = {from, to};
    Rewriter rewriter = expr_rewriter(pool, replace, &replacement);
    return expr_rewrite(&rewriter, expr);
}

static void list_parts(ExprPool *pool, const Expr *expr, ExprList *parts) {
    if (!expr || pool->marks.items[expr->id].epoch == pool->epoch) {
        return;
    }
    pool->marks.items[expr->id].epoch = pool->epoch;
    for (int i = 0; i < expr->count; i++) {
        list_parts(pool, expr->operands[i], parts);
    }
    PUSH(pool->arena, parts, expr);
}

void expr_list_parts(ExprPool *pool, const Expr *const *roots, int count, ExprList *parts) {
    pool->epoch++;
    for (int i = 0; i < count; i++) {
        list_parts(pool, roots[i], parts);
    }
}

int expr_cost(const ExprList *parts) {
    int cost = 0;
    FOR_EACH (part, *parts) {
        cost += (*part)->type == ELEMENT_INDEX ? 0 : op_info((*part)->op)->cost;
    }
    return cost;
}
