#include "compiler/cpu/schedule/interior.h"

#include "compiler/graph/polynomial.h"

typedef struct {
    Graph *graph;
    const Points *points;
    ExprList counters; // the steps and the lane
    Node *inside;      // the stage, without the tests that `condition` covers
    const Expr *condition;
} Interior;

// Whether a < b holds for all the counters. NULL if no corner decides that.
static const Expr *holds_throughout(const Interior *interior, const Expr *a, const Expr *b) {
    ExprPool *pool = interior->graph->pool;
    const Expr *most = expr_subtract(pool, a, b);
    FOR_EACH (counter, interior->counters) {
        const Expr *stride = polynomial_stride(pool, most, *counter);
        if (!stride || !expr_is_constant(stride)) {
            return NULL;
        }
        const Expr *corner =
            stride->value > 0 ? expr_plus(pool, (*counter)->operands[0], -1) : expr_size(pool, 0);
        most = expr_replace(pool, most, *counter, corner);
    }
    return expr_less(pool, most, expr_size(pool, 0));
}

static void cover(Interior *interior, const Expr *test) {
    ExprPool *pool = interior->graph->pool;
    if (test->op == OP_AND) {
        cover(interior, test->operands[0]);
        cover(interior, test->operands[1]);
    }
    if (test->op != OP_LESS || test->operands[0]->type != ELEMENT_INDEX || !test->steps ||
        !test->indices || (test->uses & ~USES_SYMBOL)) {
        return;
    }
    const Expr *condition = interior->condition;
    FOR_EACH (point, *interior->points) {
        const Expr *a = expr_substitute(pool, test->operands[0], (Bindings){point->indices});
        const Expr *b = expr_substitute(pool, test->operands[1], (Bindings){point->indices});
        const Expr *holds = holds_throughout(interior, a, b);
        if (!holds) {
            return;
        }
        condition = expr_and(pool, condition, holds);
    }
    interior->condition = condition;
    FOR_EACH (fold, interior->inside->folds) {
        fold->item = expr_replace(pool, fold->item, test, expr_boolean(pool, true));
    }
}

void interior_sweep(Lowering *lowering, const Node *stage, const Points *points, int lanes,
                    const Sweep *sweep) {
    Graph *graph = lowering->executable->graph;
    ExprPool *pool = graph->pool;
    Interior interior = {graph, points, .inside = node_copy(graph, stage),
                         .condition = expr_boolean(pool, true)};
    for (int i = 0; i <= stage->steps.rank; i++) {
        const Expr *counter = i < stage->steps.rank
                                  ? expr_counter(pool, OP_STEP, i, stage->steps.dims[i])
                                  : expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
        if (!expr_is_constant(counter)) {
            PUSH(graph->arena, &interior.counters, counter);
        }
    }
    ExprList parts = {0};
    FOR_EACH (fold, stage->folds) {
        expr_list_parts(pool, &fold->item, 1, &parts);
    }
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD) {
            cover(&interior, (*part)->operands[1]);
        }
    }
    if (expr_is_constant(interior.condition)) {
        points_sweep(lowering, stage, points, sweep);
        return;
    }
    lower_if(lowering, interior.condition);
    points_sweep(lowering, interior.inside, points, sweep);
    lower_else(lowering);
    points_sweep(lowering, stage, points, sweep);
    lower_end(lowering);
}
