#include "compiler/cpu/schedule/walk.h"

static bool follows_state(const Expr *expr) {
    return expr->op == OP_LOAD && (expr->operands[0]->uses & USES_STATE);
}

bool is_walk(ExprPool *pool, const Node *stage) {
    if (!stage->ordered || stage->steps.rank != 1 || stage->folds.count != 1) {
        return false;
    }
    const Expr *next = stage->folds.items[0].next;
    ExprList parts = {0};
    expr_list_parts(pool, &next, next->type == ELEMENT_I32 && !next->steps, &parts);
    FOR_EACH (part, parts) {
        if (follows_state(*part)) {
            return true;
        }
    }
    return false;
}

// A gather takes its time by the lane, whatever the lanes' width. So two neighbouring words are
// loaded as one.
typedef struct {
    ExprPool *pool;
    ExprList parts;
    Rewriter rewriter;
} Joiner;

static bool has_load(const Joiner *joiner, const Tensor *tensor, const Expr *address) {
    FOR_EACH (part, joiner->parts) {
        if ((*part)->tensor == tensor && (*part)->operands[0] == address &&
            expr_is((*part)->operands[1], 1)) {
            return true;
        }
    }
    return false;
}

static const Expr *join_words(void *context, const Expr *load) {
    Joiner *joiner = context;
    ExprPool *pool = joiner->pool;
    if (load->op != OP_LOAD || load->type != ELEMENT_I32) {
        return NULL;
    }
    const Expr *pair = expr_divide(pool, load->operands[0], expr_size(pool, 2));
    const Expr *first = expr_times(pool, pair, 2);
    if (!has_load(joiner, load->tensor, first) ||
        !has_load(joiner, load->tensor, expr_plus(pool, first, 1))) {
        return NULL;
    }
    const Expr *both =
        expr_load_as(pool, ELEMENT_U64, load->tensor, expr_rewrite(&joiner->rewriter, pair),
                     expr_boolean(pool, true));
    const Expr *shift = expr_integer(pool, ELEMENT_U64, load->operands[0] == first ? 0 : 32);
    return expr_convert(pool, ELEMENT_I32, expr_binary(pool, OP_SHIFT_RIGHT_LOGICAL, both, shift));
}

static const Expr *with_words_joined(ExprPool *pool, const Expr *expr) {
    Joiner joiner = {pool};
    expr_list_parts(pool, &expr, 1, &joiner.parts);
    joiner.rewriter = expr_rewriter(pool, join_words, &joiner);
    return expr_rewrite(&joiner.rewriter, expr);
}

static Value is_any_set(Kernel *kernel, Value bits) {
    while (bits->lanes > 1) {
        int half = bits->lanes / 2;
        int *picks = NEW_ARRAY(kernel->arena, int, bits->lanes);
        for (int i = 0; i < bits->lanes; i++) {
            picks[i] = i;
        }
        Value lower = loop_shuffle(kernel, bits, bits, picks, half);
        bits =
            loop_binary(kernel, OP_OR, lower, loop_shuffle(kernel, bits, bits, picks + half, half));
    }
    return loop_binary(kernel, OP_NOT_EQUAL, bits, loop_integer(kernel, bits->type, 0));
}

void walk_sweep(Lowering *lowering, const Node *stage, const Points *points) {
    Kernel *kernel = lowering->kernel;
    ExprPool *pool = lowering->pool;
    lower_for(lowering, stage->steps.dims[0]);
    Value changes = loop_integer(kernel, ELEMENT_I32, 0);
    FOR_EACH (point, *points) {
        const Expr **states = point_states(lowering, stage, point);
        const Expr *next = expr_substitute(pool, stage->folds.items[0].next,
                                           (Bindings){point->indices, .states = states});
        Value after = lower_expr(lowering, with_words_joined(pool, next));
        Value change = loop_binary(kernel, OP_XOR, after, lower_expr(lowering, states[0]));
        changes = loop_binary(kernel, OP_OR, changes, change);
        loop_set(kernel, point->states[0], after);
    }
    loop_continue_if(kernel, is_any_set(kernel, changes));
    lower_end(lowering);
}
