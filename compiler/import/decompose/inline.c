#include "compiler/import/decompose/inline.h"

// Later walks over an expression recurse.
enum { MAX_INLINED_DEPTH = 2000 };

typedef struct {
    Builder *builder;
    int first_id; // the block's own tensors start here
    // By id, from the first: the tensor's value over its indices, or NULL.
    const Expr **values;
    bool failed;
    Rewriter rewriter;
} Inliner;

static const Expr *inline_read(void *context, const Expr *expr) {
    Inliner *inliner = context;
    if (expr->op != OP_READ || expr->tensor->id < inliner->first_id ||
        (expr->tensor->node && expr->tensor->node->kind == NODE_WEIGHT)) {
        return NULL;
    }
    const Expr *value = inliner->values[expr->tensor->id - inliner->first_id];
    if (!value) {
        inliner->failed = true;
        return expr;
    }
    const Expr *position[MAX_LOOPS] = {0};
    for (int i = 0; i < expr->count; i++) {
        position[i] = expr_rewrite(&inliner->rewriter, expr->operands[i]);
    }
    return expr->count ? expr_substitute(inliner->builder->pool, value, (Bindings){position})
                       : value;
}

// NULL if it needs a tensor that is not a map's.
static const Expr *inline_value(Inliner *inliner, const Expr *value) {
    inliner->failed = false;
    inliner->rewriter = expr_rewriter(inliner->builder->pool, inline_read, inliner);
    value = expr_rewrite(&inliner->rewriter, value);
    return inliner->failed || value->depth > MAX_INLINED_DEPTH ? NULL : value;
}

static int first_own_id(const Builder *builder, const Block *block) {
    if (block->parameters.count) {
        return block->parameters.items[0]->id;
    }
    FOR_EACH (node, block->nodes) {
        if ((*node)->results.count) {
            return (*node)->results.items[0]->id;
        }
    }
    return builder->graph->tensor_count;
}

bool build_inline(Builder *builder, const Block *block, ExprList arguments, ExprList *results) {
    Inliner inliner = {builder, first_own_id(builder, block)};
    int count = builder->graph->tensor_count - inliner.first_id;
    inliner.values = NEW_ARRAY(builder->arena, const Expr *, count);
    for (int i = 0; i < arguments.count; i++) {
        inliner.values[i] = arguments.items[i];
    }
    FOR_EACH (each, block->nodes) {
        Node *node = *each;
        if (node->kind == NODE_WEIGHT) {
            PUSH(builder->arena, &builder->graph->block->nodes, node);
        }
        for (int i = 0; node->kind == NODE_COMPUTE && !node->folds.count && i < node->values.count;
             i++) {
            inliner.values[node->results.items[i]->id - inliner.first_id] =
                inline_value(&inliner, node->values.items[i]);
        }
    }
    const Expr *origin[MAX_LOOPS];
    for (int i = 0; i < MAX_LOOPS; i++) {
        origin[i] = expr_size(builder->pool, 0);
    }
    FOR_EACH (yield, block->yields) {
        const Expr *value = inline_value(&inliner, build_read(builder, *yield, origin));
        if (!value) {
            return false;
        }
        PUSH(builder->arena, results, value);
    }
    return true;
}
