// The operator NonMaxSuppression.
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/selection.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

// The boxes that suppression chooses among: those whose score is high enough in some row.
typedef struct {
    Tensor *numbers;
    Tensor *scores;     // by batch, class and candidate; -infinity where it is too low
    Tensor *ends[2][2]; // for each axis, the low and the high one, by batch and candidate
} Candidates;

static Candidates find_candidates(const Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *boxes = call_ranked(call, 0, 3, 3);
    Tensor *scores = call_ranked(call, 1, 3, 3);
    Shape all = scores->shape;
    build_equal_shape(builder, boxes->shape, SHAPE(call, all.dims[0], all.dims[2], SIZE(4)));
    const Expr *score = WIDEN(own_element(call, scores));
    const Expr *lowest = CONSTANT(score, -INFINITY);
    scores = graph_map(call->graph, all,
                       SELECT(LESS(WIDEN(call_scalar(call, 4, lowest)), score), score, lowest));
    Rows columns = rows_along(call, all, INTEGER_LIST(0, 1));
    Tensor *best = rows_fold(call, &columns, OP_MAXIMUM, rows_item(call, &columns, scores));
    Candidates candidates = {selection_keep(call, graph_map(call->graph, best->shape,
                                                            LESS(lowest, own_element(call, best))))
                                 .positions};
    const Expr *count = candidates.numbers->shape.dims[0];
    Shape domain = build_shape_with(builder, all, 2, count);
    const Expr **at = build_indices(builder, domain);
    at[2] = selection_position(call, candidates.numbers, at[2]);
    candidates.scores = build_view(builder, scores, domain, at);

    domain = SHAPE(call, all.dims[0], count);
    at = build_indices(builder, domain);
    const Expr *box = selection_position(call, candidates.numbers, at[1]);
    bool centered = call_integer(call, "center_point_box", 0);
    for (int axis = 0; axis < 2; axis++) {
        const Expr *a = WIDEN(READ(call, boxes, at[0], box, SIZE(axis)));
        const Expr *b = WIDEN(READ(call, boxes, at[0], box, SIZE(axis + 2)));
        candidates.ends[axis][0] =
            graph_map(call->graph, domain, centered ? SUBTRACT(a, TIMES(b, 0.5)) : MINIMUM(a, b));
        candidates.ends[axis][1] =
            graph_map(call->graph, domain, centered ? ADD(a, TIMES(b, 0.5)) : MAXIMUM(a, b));
    }
    return candidates;
}

static const Expr *overlaps(const Call *call, const Candidates *candidates, const Expr *batch,
                            const Expr *first, const Expr *second) {
    ExprPool *pool = call->pool;
    const Expr *areas[3] = {0}; // of each box, and of what they share
    for (int axis = 0; axis < 2; axis++) {
        const Expr *a[2];
        const Expr *b[2];
        for (int end = 0; end < 2; end++) {
            a[end] = READ(call, candidates->ends[axis][end], batch, first);
            b[end] = READ(call, candidates->ends[axis][end], batch, second);
        }
        const Expr *const sides[] = {
            SUBTRACT(a[1], a[0]), SUBTRACT(b[1], b[0]),
            WITH(MAXIMUM, SUBTRACT(MINIMUM(a[1], b[1]), MAXIMUM(a[0], b[0])), 0)};
        for (int i = 0; i < 3; i++) {
            areas[i] = axis ? MULTIPLY(areas[i], sides[i]) : sides[i];
        }
    }
    const Expr *limit = CONVERT(areas[0]->type, call_scalar(call, 3, CONSTANT(areas[0], 0)));
    return LESS(limit, DIVIDE(areas[2], SUBTRACT(ADD(areas[0], areas[1]), areas[2])));
}

// Chooses the best candidate left in each batch and class. `state` is the scores, of which those
// that are out are -infinity, and the candidates chosen so far, with -1 for none.
static TensorList choose_box(const Call *call, const Candidates *candidates, TensorList state,
                             const Expr *turn) {
    ExprPool *pool = call->pool;
    Tensor *scores = state.items[0];
    Rows rows = rows_along(call, scores->shape, INTEGER_LIST(2));
    const Expr *best = rows_read(
        call, &rows, rows_find(call, &rows, OP_MAXIMUM, rows_item(call, &rows, scores), false));
    const Expr **at = build_indices(call->builder, scores->shape);
    const Expr *box = CONVERT(ELEMENT_INDEX, best);
    const Expr *found = ABOVE(READ(call, scores, at[0], at[1], box), -INFINITY);
    Tensor *chosen = graph_map(call->graph, rows.rows, SELECT(found, best, CONSTANT(best, -1)));
    const Expr *score = own_element(call, scores);
    const Expr *out = OR(EQUAL(at[2], box), overlaps(call, candidates, at[0], box, at[2]));
    TensorList next =
        tensors_of(call->builder, graph_map(call->graph, scores->shape,
                                            SELECT(out, CONSTANT(score, -INFINITY), score)));
    PUSH(call->arena, &next,
         build_place(call->builder, state.items[1], chosen, (const Expr *[]){at[0], at[1], turn}));
    return next;
}

// Fills a table, by batch, class and turn, until no candidate is left. Asking whether one is waits
// for the device, so the turns are taken in rounds.
static Tensor *choose_boxes(const Call *call, const Candidates *candidates, Shape table) {
    enum { TURNS_IN_A_ROUND = 8 };
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    TensorList state = tensors_of(builder, candidates->scores);
    PUSH(call->arena, &state, graph_map(call->graph, table, expr_integer(pool, ELEMENT_I32, -1)));
    PUSH(call->arena, &state, size_as_tensor(call, SIZE(0)));
    Block *outer = call->graph->block;
    Block *test = build_enter_block(builder, state);
    Tensor *scores = test->parameters.items[0];
    const Expr *is_left =
        ABOVE(build_read(builder, scores, build_steps(builder, scores->shape)), -INFINITY);
    Tensor *any = graph_reduce(call->graph, (Shape){0}, scores->shape, OP_OR,
                               expr_boolean(pool, false), is_left);
    const Expr *has_turns =
        LESS(own_element(call, test->parameters.items[2]), CONVERT(ELEMENT_I64, table.dims[2]));
    PUSH(call->arena, &test->yields,
         build_scalar(call->builder, AND(own_element(call, any), has_turns)));
    call->graph->block = outer;

    OpenLoop rounds = build_loop_while(builder, test, state);
    const Expr *taken = own_element(call, rounds.carried.items[2]);
    OpenLoop turns =
        build_loop_begin(builder, SIZE(TURNS_IN_A_ROUND), tensors_range(rounds.carried, 0, 2));
    const Expr *turn = ADD(CONVERT(ELEMENT_INDEX, taken), turns.counter);
    TensorList next = {0};
    tensors_append(
        builder, &next,
        build_loop_end(builder, &turns, choose_box(call, candidates, turns.carried, turn)));
    PUSH(call->arena, &next, build_scalar(call->builder, PLUS(taken, TURNS_IN_A_ROUND)));
    return build_loop_end(builder, &rounds, next).items[1];
}

static void translate_suppression(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Candidates candidates = find_candidates(call);
    Shape shape = candidates.scores->shape;
    const Expr *wanted = MINIMUM(CONVERT(ELEMENT_I64, call_scalar(call, 2, SIZE(0))),
                                 CONVERT(ELEMENT_I64, shape.dims[2]));
    const Expr *turns =
        MAXIMUM(build_size_value(builder, build_scalar(call->builder, wanted), 0), SIZE(0));
    Shape table = build_shape_with(builder, shape, 2, turns);
    Tensor *chosen = shape_flatten(call, choose_boxes(call, &candidates, table));
    Tensor *kept = selection_keep(call, graph_map(call->graph, chosen->shape,
                                                  ABOVE(own_element(call, chosen), -1)))
                       .positions;
    Shape domain = SHAPE(call, kept->shape.dims[0], SIZE(3));
    const Expr **at = build_indices(builder, domain);
    const Expr *candidate = selection_position(call, chosen, selection_position(call, kept, at[0]));
    const Expr *box = CONVERT(ELEMENT_I64, READ(call, candidates.numbers, candidate));
    call_return_map(
        call, domain,
        SELECT(LESS(at[1], SIZE(2)), selection_coordinate(call, table, kept, at[0], at[1]), box));
}

const Operator ONNX_SUPPRESSION_OPS[] = {
    {"NonMaxSuppression", "FF|iFF", translate_suppression, .attributes = "center_point_box:b"},
    {0},
};
