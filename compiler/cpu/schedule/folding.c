#include "compiler/cpu/schedule/folding.h"

#include <string.h>

#include "compiler/graph/fold.h"

enum {
    // A longer sum of floats is added up in blocks, which keeps its error small.
    LONG_SUM_STEPS = 2048,
    SUM_BLOCK_STEPS = 512,
};

// A state of type index is held at full width, whatever width a value of it has.
static Value as_state(Lowering *lowering, const Expr *expr) {
    Value value = lower_expr(lowering, expr);
    return expr->type == ELEMENT_INDEX ? loop_convert(lowering->kernel, ELEMENT_INDEX, value)
                                       : value;
}

void points_add(Lowering *lowering, const Node *stage, Points *points, Point point, int lanes,
                bool from_identity) {
    Kernel *kernel = lowering->kernel;
    point.states = NEW_ARRAY(kernel->arena, Value, stage->folds.count);
    for (int i = 0; i < stage->folds.count; i++) {
        Op op = OP_ADD;
        const Expr *initial = from_identity
                                  ? fold_identity(lowering->pool, stage, i, &op)
                                  : expr_substitute(lowering->pool, stage->folds.items[i].initial,
                                                    (Bindings){.indices = point.indices});
        point.states[i] =
            loop_variable(kernel, loop_splat(kernel, as_state(lowering, initial), lanes));
    }
    PUSH(kernel->arena, points, point);
}

const Expr **point_states(Lowering *lowering, const Node *stage, const Point *point) {
    const Expr **states = NEW_ARRAY(lowering->kernel->arena, const Expr *, stage->folds.count);
    for (int i = 0; i < stage->folds.count; i++) {
        states[i] = lower_wrap(lowering, stage->folds.items[i].next->type,
                               loop_get(lowering->kernel, point->states[i]));
    }
    return states;
}

Value fold_combine(Lowering *lowering, const Node *stage, int number, Value a, Value b) {
    const Expr *next = stage->folds.items[number].next;
    const Expr *left = lower_wrap(lowering, next->type, a);
    return lower_expr(
        lowering, expr_binary(lowering->pool, next->op, left, lower_wrap(lowering, next->type, b)));
}

// Where `active` is not NULL, the other lanes keep their states.
static void step_point(Lowering *lowering, const Node *stage, const Point *point,
                       const Expr **steps, const Expr *active) {
    ExprPool *pool = lowering->pool;
    int count = stage->folds.count;
    const Expr **items = NEW_ARRAY(lowering->kernel->arena, const Expr *, count);
    Bindings bindings = {point->indices, steps, point_states(lowering, stage, point), items};
    for (int i = 0; i < count; i++) {
        items[i] = expr_substitute(pool, stage->folds.items[i].item, bindings);
    }
    for (int i = 0; i < count; i++) {
        const Expr *next = expr_substitute(pool, stage->folds.items[i].next, bindings);
        next = active ? expr_select(pool, active, next, bindings.states[i]) : next;
        loop_set(lowering->kernel, point->states[i], as_state(lowering, next));
    }
}

void points_step(Lowering *lowering, const Node *stage, const Points *points, const Expr **steps) {
    FOR_EACH (point, *points) {
        step_point(lowering, stage, point, steps, NULL);
    }
}

static void step_across(Lowering *lowering, const Node *stage, const Points *points,
                        const Sweep *sweep, const Expr *const *counters) {
    ExprPool *pool = lowering->pool;
    const Expr *steps[MAX_LOOPS];
    memcpy((void *)steps, (const void *)counters, (size_t)stage->steps.rank * sizeof(Expr *));
    if (sweep->across < 0) {
        points_step(lowering, stage, points, steps);
        return;
    }
    const Expr *base =
        expr_add(pool, sweep->start, expr_times(pool, counters[sweep->across], sweep->stride));
    FOR_EACH (point, *points) {
        steps[sweep->across] = expr_add(pool, base, point->step_offset);
        lowering->mask =
            sweep->masked ? expr_less(pool, steps[sweep->across], stage->steps.dims[sweep->across])
                          : NULL;
        step_point(lowering, stage, point, steps, lowering->mask);
    }
    lowering->mask = NULL;
}

int unrolled_rank(ExprPool *pool, const Node *stage, int point_count, Unrolling unrolling) {
    Shape loops = stage->steps;
    ExprList parts = {0};
    FOR_EACH (fold, stage->folds) {
        expr_list_parts(pool, (const Expr *[]){fold->item, fold->next}, 2, &parts);
    }
    int64_t cost = (int64_t)point_count * (expr_cost(&parts) < 12 ? 5 : expr_cost(&parts));
    int64_t steps = 1;
    int rank = 0;
    for (; rank < loops.rank; rank++) {
        const Expr *extent = loops.dims[loops.rank - 1 - rank];
        if (!expr_is_constant(extent) || extent->value * steps > unrolling.steps ||
            extent->value * steps * cost > unrolling.cost) {
            break;
        }
        steps *= extent->value;
    }
    return rank;
}

// The tiling covers the loops that are not unrolled.
static void sweep_tile(Lowering *lowering, const Node *stage, const Points *points,
                       const Sweep *sweep, const Tiling *tiling, const Expr *tile) {
    ExprPool *pool = lowering->pool;
    const Expr *counters[MAX_LOOPS];
    int loops = tiling_open(lowering, tiling, tile, counters);
    int rolled = tiling->shape.rank;
    Shape unrolled = {sweep->loops.rank - rolled, sweep->loops.dims + rolled};
    for (int64_t step = 0; step < shape_estimate(unrolled); step++) {
        const Expr **position = shape_position(pool, unrolled, expr_size(pool, step));
        for (int i = 0; i < unrolled.rank; i++) {
            counters[rolled + i] = position[i];
        }
        step_across(lowering, stage, points, sweep, counters);
    }
    tiling_close(lowering, loops);
}

static bool is_long_sum(ExprPool *pool, const Node *stage, Shape loops) {
    bool sums = false;
    FOR_EACH (fold, stage->folds) {
        sums |= fold->next->op == OP_ADD && element_is_float(fold->next->type);
    }
    return sums && folds_are_simple(pool, stage) && shape_count(pool, loops)->max > LONG_SUM_STEPS;
}

void points_sweep(Lowering *lowering, const Node *stage, const Points *points, const Sweep *sweep) {
    Kernel *kernel = lowering->kernel;
    Shape rolled = sweep->loops;
    rolled.rank -= sweep->across < 0
                       ? unrolled_rank(lowering->pool, stage, points->count, sweep->unrolling)
                       : 0;
    if (!is_long_sum(lowering->pool, stage, rolled)) {
        Tiling whole = tiling_whole(rolled);
        sweep_tile(lowering, stage, points, sweep, &whole, expr_size(lowering->pool, 0));
        return;
    }
    Tiling blocks = tiling_of(rolled, SUM_BLOCK_STEPS);
    const Expr *block = lower_for(lowering, tiling_count(lowering->pool, &blocks));
    Points partial = {0};
    FOR_EACH (point, *points) {
        points_add(lowering, stage, &partial, *point, point->states[0]->lanes, true);
    }
    sweep_tile(lowering, stage, &partial, sweep, &blocks, block);
    for (int i = 0; i < partial.count; i++) {
        for (int j = 0; j < stage->folds.count; j++) {
            Value total = points->items[i].states[j];
            Value before = loop_get(kernel, total);
            Value added = loop_get(kernel, partial.items[i].states[j]);
            loop_set(kernel, total, fold_combine(lowering, stage, j, before, added));
        }
    }
    lower_end(lowering);
}
