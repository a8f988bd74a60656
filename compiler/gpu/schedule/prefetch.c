#include "compiler/gpu/schedule/prefetch.h"

#include "compiler/gpu/schedule/words.h"
#include "compiler/loop/arithmetic.h"

Prefetch prefetch_start(Lowering *lowering, const Expr *trips) {
    return (Prefetch){lowering, expr_counter(lowering->pool, OP_INDEX, MAX_LOOPS - 1, trips)};
}

static const Expr *at_trip(const Prefetch *prefetch, const Expr *expr, const Expr *trip) {
    return expr_is_constant(prefetch->trip)
               ? expr
               : expr_replace(prefetch->lowering->pool, expr, prefetch->trip, trip);
}

static const Prefetched *find(const Prefetch *prefetch, const Expr *load) {
    FOR_EACH (each, prefetch->loads) {
        if (each->load == load) {
            return each;
        }
    }
    return NULL;
}

// The lanes that a position in it has, or 1.
static int lanes_of(ExprPool *pool, const Expr *load) {
    ExprList parts = {0};
    expr_list_parts(pool, &load, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LANE) {
            return (int)(*part)->max + 1;
        }
    }
    return 1;
}

static const Expr *widen_load(void *pool, const Expr *expr) {
    if (expr->op != OP_LOAD) {
        return NULL;
    }
    bool is_narrow = expr->type != ELEMENT_I1 && element_info(expr->type)->bytes < WORD_BYTES;
    return is_narrow && !(expr->uses & USES_LANE) ? gpu_load_by_word(pool, expr) : expr;
}

static const Expr *note_load(void *context, const Expr *expr) {
    Prefetch *prefetch = context;
    Kernel *kernel = prefetch->lowering->kernel;
    if (expr->op == OP_LOAD && !find(prefetch, expr)) {
        Value zero = loop_integer(kernel, loop_value_type(expr->type), 0);
        zero = loop_splat(kernel, zero, lanes_of(prefetch->lowering->pool, expr));
        PUSH(kernel->arena, &prefetch->loads, (Prefetched){expr, loop_variable(kernel, zero)});
    }
    return expr->op == OP_LOAD ? expr : NULL;
}

const Expr *prefetch_add(Prefetch *prefetch, const Expr *value) {
    ExprPool *pool = prefetch->lowering->pool;
    Rewriter rewriter = expr_rewriter(pool, widen_load, pool);
    value = expr_rewrite(&rewriter, value);
    rewriter = expr_rewriter(pool, note_load, prefetch);
    return expr_rewrite(&rewriter, value);
}

void prefetch_issue(const Prefetch *prefetch, const Expr *trip) {
    Kernel *kernel = prefetch->lowering->kernel;
    FOR_EACH (each, prefetch->loads) {
        Value value = lower_expr(prefetch->lowering, at_trip(prefetch, each->load, trip));
        loop_set(kernel, each->variable, loop_splat(kernel, value, each->variable->lanes));
    }
}

static const Expr *read_variable(void *context, const Expr *expr) {
    const Prefetch *prefetch = context;
    const Prefetched *found = expr->op == OP_LOAD ? find(prefetch, expr) : NULL;
    return found ? lower_wrap(prefetch->lowering, expr->type,
                              loop_get(prefetch->lowering->kernel, found->variable))
                 : NULL;
}

Value prefetch_take(const Prefetch *prefetch, const Expr *value, const Expr *trip) {
    Rewriter rewriter = expr_rewriter(prefetch->lowering->pool, read_variable, (void *)prefetch);
    return lower_expr(prefetch->lowering, at_trip(prefetch, expr_rewrite(&rewriter, value), trip));
}
