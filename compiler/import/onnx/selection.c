// Operators that pick elements by their values, so that the data may decide a result's size.
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/sorting.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"

static Tensor *flattened(const Call *call, Tensor *tensor) {
    return build_reshape(call->builder, tensor,
                         SHAPE(call, shape_count(call->pool, tensor->shape)));
}

// 0, 1, 2 and so on, as i32.
static Tensor *counting(const Call *call, const Expr *count) {
    ExprPool *pool = call->pool;
    build_check(call->builder, LESS_EQUAL(count, SIZE(INT32_MAX)),
                "{0} elements are past the limit of 2^31", (ExprList){&count, 1});
    Shape line = SHAPE(call, count);
    return graph_map(call->graph, line,
                     CONVERT(ELEMENT_I32, build_indices(call->builder, line)[0]));
}

static const Expr *as_position(const Call *call, Tensor *vector, const Expr *index) {
    return expr_convert(call->pool, ELEMENT_INDEX, READ(call, vector, index));
}

// A vector of `count` elements, with each of `values` at the place that `places` has for it.
static Tensor *placed(const Call *call, const Expr *count, Tensor *values, Tensor *places) {
    const Expr *place = as_position(call, places, build_indices(call->builder, values->shape)[0]);
    return build_place(call->builder, build_zeros(call->builder, values->type, SHAPE(call, count)),
                       values, &place);
}

typedef struct {
    Tensor *positions; // of the flags that are set
    Tensor *ranks;     // for each flag, how many are set up to it, less 1
} Kept;

static Kept keep(const Call *call, Tensor *flags) {
    ExprPool *pool = call->pool;
    Tensor *ones = build_convert(call->builder,
                                 build_convert(call->builder, flattened(call, flags), ELEMENT_I1),
                                 ELEMENT_I32);
    const Expr *length = ones->shape.dims[0];
    Tensor *totals = reduction_scan(call, ones, 0, OP_ADD, false);
    const Expr *last = READ(call, totals, expr_plus(pool, length, -1));
    const Expr *count =
        call_read_count(call, graph_map(call->graph, (Shape){0},
                                        SELECT(LESS(SIZE(0), length), last, CONSTANT(last, 0))));
    Kept kept = {.ranks = graph_map(call->graph, ones->shape, PLUS(own_element(call, totals), -1))};
    Tensor *places =
        graph_map(call->graph, ones->shape,
                  PLUS(MULTIPLY(own_element(call, ones), own_element(call, totals)), -1));
    kept.positions = placed(call, count, counting(call, length), places);
    return kept;
}

// The position in `shape` of the address that `addresses` has at `index`, along axis `entry`.
static const Expr *coordinate_of(const Call *call, Shape shape, Tensor *addresses,
                                 const Expr *index, const Expr *entry) {
    ExprPool *pool = call->pool;
    const Expr **position = shape_position(pool, shape, as_position(call, addresses, index));
    return CONVERT(ELEMENT_I64, pick_entry(pool, (ExprList){position, shape.rank}, entry));
}

static void translate_non_zero(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    tensor = tensor->shape.rank ? tensor : flattened(call, tensor);
    Tensor *positions = keep(call, tensor).positions;
    Shape domain = SHAPE(call, SIZE(tensor->shape.rank), positions->shape.dims[0]);
    const Expr **at = build_indices(call->builder, domain);
    call_return_map(call, domain, coordinate_of(call, tensor->shape, positions, at[1], at[0]));
}

// The input, flattened unless the call names an axis.
static Tensor *along_axis(const Call *call, int *axis) {
    Tensor *tensor = call_tensor(call, 0);
    tensor = call_attribute(call, "axis") ? tensor : flattened(call, tensor);
    *axis = call_axis(call, call_integer(call, "axis", 0), tensor->shape.rank);
    return tensor;
}

static Tensor *gathered(const Call *call, Tensor *tensor, Tensor *indices, int axis) {
    return indexing_gather(call, call_value_of(call, tensor), indices, axis);
}

static void translate_compress(Call *call) {
    ExprPool *pool = call->pool;
    int axis = 0;
    Tensor *tensor = along_axis(call, &axis);
    Tensor *flags = call_ranked(call, 1, 1, 1);
    Shape used = SHAPE(call, MINIMUM(flags->shape.dims[0], tensor->shape.dims[axis]));
    flags = build_view(call->builder, flags, used, build_indices(call->builder, used));
    call_return(call, gathered(call, tensor, keep(call, flags).positions, axis));
}

// Sorts `carried` by `keys`, stably. NaN comes last.
static Tensor *sorted_by(const Call *call, Tensor *keys, Tensor *carried) {
    ExprPool *pool = call->pool;
    const Expr *a = expr_leaf(pool, OP_STATE, keys->type, 0);
    const Expr *b = expr_leaf(pool, OP_ITEM, keys->type, 0);
    const Expr *precedes =
        element_is_float(a->type) ? OR(LESS(a, b), AND(EQUAL(a, a), NOT_EQUAL(b, b))) : LESS(a, b);
    return build_sort(call->builder, (TensorList){(Tensor *[]){keys, carried}, 2}, 0, precedes)
        .items[1];
}

// The order that sorts a matrix's rows: a stable sort by each column, from the last.
static Tensor *order_of_rows(const Call *call, Tensor *matrix) {
    ExprPool *pool = call->pool;
    const Expr *columns = matrix->shape.dims[1];
    Tensor *order = counting(call, matrix->shape.dims[0]);
    if (expr_is(columns, 1)) {
        return sorted_by(call, shape_take(call, matrix, 1, SIZE(0)), order);
    }
    OpenLoop loop = build_loop_begin(call->builder, columns, tensors_of(call->builder, order));
    Tensor *column =
        shape_take(call, matrix, 1, SUBTRACT(expr_plus(pool, columns, -1), loop.counter));
    order =
        sorted_by(call, gathered(call, column, loop.carried.items[0], 0), loop.carried.items[0]);
    return build_loop_end(call->builder, &loop, tensors_of(call->builder, order)).items[0];
}

// Whether each row differs from the one before it.
static Tensor *starts_of_runs(const Call *call, Tensor *matrix) {
    ExprPool *pool = call->pool;
    Rows rows = rows_along(call, matrix->shape, INTEGERS(1));
    const Expr *before = READ(call, matrix, expr_plus(pool, rows.inside[0], -1), rows.inside[1]);
    const Expr *differs =
        CONVERT(ELEMENT_I32, NOT_EQUAL(build_read(call->builder, matrix, rows.inside), before));
    const Expr *any = ABOVE(rows_read(call, &rows, rows_fold(call, &rows, OP_MAXIMUM, differs)), 0);
    return graph_map(call->graph, rows.rows, OR(any, LESS(rows.row[0], SIZE(1))));
}

static void translate_unique(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    int axis = 0;
    Tensor *tensor = along_axis(call, &axis);
    const Expr *length = tensor->shape.dims[axis];
    Shape flat =
        SHAPE(call, length, shape_count(pool, build_shape_without(builder, tensor->shape, axis)));
    Tensor *matrix = build_reshape(builder, shape_move_axis(call, tensor, axis, 0), flat);
    matrix = matrix->type == ELEMENT_I1 ? build_convert(builder, matrix, ELEMENT_U8) : matrix;
    Tensor *order = order_of_rows(call, matrix);
    Kept runs = keep(call, starts_of_runs(call, gathered(call, matrix, order, 0)));
    Shape distinct = runs.positions->shape;
    const Expr *following = expr_plus(pool, build_indices(builder, distinct)[0], 1);
    const Expr *end = SELECT(LESS(following, distinct.dims[0]),
                             READ(call, runs.positions, following), CONVERT(ELEMENT_I32, length));
    Tensor *counts =
        graph_map(call->graph, distinct, SUBTRACT(end, own_element(call, runs.positions)));
    Tensor *firsts = gathered(call, order, runs.positions, 0);
    Tensor *inverse = placed(call, length, runs.ranks, order);
    if (!call_integer(call, "sorted", 1)) {
        Tensor *numbers = counting(call, distinct.dims[0]);
        Tensor *by_first = sorted_by(call, firsts, numbers);
        counts = gathered(call, counts, by_first, 0);
        firsts = gathered(call, firsts, by_first, 0);
        inverse = gathered(call, placed(call, distinct.dims[0], numbers, by_first), inverse, 0);
    }
    call_return(call, gathered(call, tensor, firsts, axis));
    Tensor *others[] = {firsts, inverse, counts};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        call_return(call, build_convert(builder, others[i], ELEMENT_I64));
    }
}

static void translate_top_k(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    int last = tensor->shape.rank - 1;
    int axis = call_axis(call, call_integer(call, "axis", -1), tensor->shape.rank);
    const Expr *count = call_value(call, 1) ? call_size(call, 1)
                                            : expr_size(call->pool, call_integer(call, "k", -1));
    count = build_valid_size(call->builder, count);
    TensorList top = build_top_k(call->builder, shape_move_axis(call, tensor, axis, last), count,
                                 call_integer(call, "largest", 1));
    call_return(call, shape_move_axis(call, top.items[0], last, axis));
    call_return(call, build_convert(call->builder, shape_move_axis(call, top.items[1], last, axis),
                                    ELEMENT_I64));
}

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
    Rows columns = rows_along(call, all, INTEGERS(0, 1));
    Tensor *best = rows_fold(call, &columns, OP_MAXIMUM, rows_item(call, &columns, scores));
    Candidates candidates = {
        keep(call, graph_map(call->graph, best->shape, LESS(lowest, own_element(call, best))))
            .positions};
    const Expr *count = candidates.numbers->shape.dims[0];
    Shape domain = build_shape_with(builder, all, 2, count);
    const Expr **at = build_indices(builder, domain);
    at[2] = as_position(call, candidates.numbers, at[2]);
    candidates.scores = build_view(builder, scores, domain, at);

    domain = SHAPE(call, all.dims[0], count);
    at = build_indices(builder, domain);
    const Expr *box = as_position(call, candidates.numbers, at[1]);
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
    Rows rows = rows_along(call, scores->shape, INTEGERS(2));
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
         graph_map(call->graph, (Shape){0}, AND(own_element(call, any), has_turns)));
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
    PUSH(call->arena, &next, graph_map(call->graph, (Shape){0}, PLUS(taken, TURNS_IN_A_ROUND)));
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
        MAXIMUM(build_size_value(builder, graph_map(call->graph, (Shape){0}, wanted), 0), SIZE(0));
    Shape table = build_shape_with(builder, shape, 2, turns);
    Tensor *chosen = flattened(call, choose_boxes(call, &candidates, table));
    Tensor *kept =
        keep(call, graph_map(call->graph, chosen->shape, ABOVE(own_element(call, chosen), -1)))
            .positions;
    Shape domain = SHAPE(call, kept->shape.dims[0], SIZE(3));
    const Expr **at = build_indices(builder, domain);
    const Expr *candidate = as_position(call, chosen, as_position(call, kept, at[0]));
    const Expr *box = CONVERT(ELEMENT_I64, READ(call, candidates.numbers, candidate));
    call_return_map(
        call, domain,
        SELECT(LESS(at[1], SIZE(2)), coordinate_of(call, table, kept, at[0], at[1]), box));
}

const Operator ONNX_SELECTION_OPS[] = {
    {"Compress", "TB", translate_compress}, {"NonMaxSuppression", "FF|iFF", translate_suppression},
    {"NonZero", "T", translate_non_zero},   {"TopK", "N|i", translate_top_k},
    {"Unique", "T", translate_unique},      {0},
};
