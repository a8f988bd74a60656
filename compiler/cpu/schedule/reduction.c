// A block of a nest whose vectors run across the steps: each row is folded lane by lane, and then
// the lanes of all rows are folded together, which leaves one row in each lane.
#include <assert.h>

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/nest.h"

// Folds neighbouring groups of lanes, each `group` long, to half their length. With `b`, the
// groups of both vectors end up in one.
static Value halve(Lowering *lowering, const Node *stage, int fold, Value a, Value b, int group) {
    assert(a);
    int lanes = b ? a->lanes : a->lanes / 2;
    int half = group / 2;
    Value halves[2];
    for (int side = 0; side < 2; side++) {
        int picks[MAX_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            picks[lane] = (lane / half * group) + (lane % half) + (side * half);
        }
        halves[side] = loop_shuffle(lowering->kernel, a, b, picks, lanes);
    }
    return fold_combine(lowering, stage, fold, halves[0], halves[1]);
}

static Value gather_rows(Lowering *lowering, const Nest *nest, const Points *points, int fold) {
    const Node *stage = nest->stage;
    Value rows[MAX_LANES] = {0};
    for (int i = 0; i < points->count; i++) {
        Value state = loop_get(lowering->kernel, points->items[i].states[fold]);
        Value *row = &rows[i % nest->rows];
        *row = *row ? fold_combine(lowering, stage, fold, *row, state) : state;
    }
    int count = nest->rows;
    for (int group = nest->vectors.lanes; group > 1; group /= 2) {
        for (int i = 0; i < count; i += 2) {
            rows[i / 2] =
                halve(lowering, stage, fold, rows[i], count > 1 ? rows[i + 1] : NULL, group);
        }
        count = (count + 1) / 2;
    }
    return rows[0];
}

// Whole blocks of vectors first, then single vectors, and last the one that needs a mask.
static void sweep_steps(Lowering *lowering, const Nest *nest, Points points) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int across = nest->vectors.dimension;
    const Expr *extent = stage->steps.dims[across];
    const Expr *done = expr_size(pool, 0);
    for (int round = nest->columns == 1; round < 3; round++) {
        Sweep sweep = {shape_of(lowering->executable->graph, stage->steps.rank, stage->steps.dims),
                       across, done, (int64_t)nest->vectors.lanes * (round ? 1 : nest->columns),
                       round == 2};
        const Expr *left = expr_subtract(pool, extent, done);
        const Expr *trips = sweep.masked ? expr_ceil_divide(pool, left, sweep.stride)
                                         : expr_divide(pool, left, expr_size(pool, sweep.stride));
        sweep.loops.dims[across] = trips;
        points.count = round ? nest->rows : points.count;
        if (!expr_is(trips, 0)) {
            points_sweep(lowering, stage, &points, &sweep);
        }
        done = expr_add(pool, done, expr_times(pool, trips, sweep.stride));
    }
}

void nest_emit_reduction(Lowering *lowering, const Nest *nest, const Expr **origin) {
    ExprPool *pool = lowering->pool;
    const Node *stage = nest->stage;
    int lanes = nest->vectors.lanes;
    const Expr *lane = expr_counter(pool, OP_LANE, 0, expr_size(pool, lanes));
    Points points = {0};
    for (int64_t column = 0; column < nest->columns; column++) {
        for (int row = 0; row < nest->rows; row++) {
            Point point = {nest_shifted(lowering, stage, origin, nest->row_dimension,
                                        expr_size(pool, row * nest->row_spacing)),
                           expr_plus(pool, lane, column * lanes)};
            points_add(lowering, stage, &points, point, lanes, true);
        }
    }
    sweep_steps(lowering, nest, points);
    const Expr *row = expr_counter(pool, OP_LANE, 0, expr_size(pool, nest->rows));
    const Expr **states = NEW_ARRAY(lowering->kernel->arena, const Expr *, stage->folds.count);
    Bindings bindings = {nest_shifted(lowering, stage, origin, nest->row_dimension,
                                      expr_times(pool, row, nest->row_spacing)),
                         .states = states};
    for (int i = 0; i < stage->folds.count; i++) {
        const Fold *fold = &stage->folds.items[i];
        const Expr *folded =
            lower_wrap(lowering, fold->next->type, gather_rows(lowering, nest, &points, i));
        states[i] = expr_binary(pool, fold->next->op, folded,
                                expr_substitute(pool, fold->initial, bindings));
    }
    lower_results(lowering, stage, bindings);
}
