// The operator Unique. Integers of a narrow range are counted in a table, and all else is sorted.
#include "compiler/import/decompose/choice.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/sorting.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/selection.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

enum {
    LEAST_COUNTED = 1024, // elements
    TABLE_SHARE = 8,      // a table has at most so many entries for each element
    MOST_ENTRIES = 1 << 24,
};

// All hold i32. For each distinct row in ascending order, where it first stands and how often; and
// for each row, which of those it is.
typedef struct {
    Tensor *firsts, *counts, *inverse;
} Distinct;

// A vector of `count` elements, with each of `values` at the place that `places` has for it.
static Tensor *placed(const Call *call, const Expr *count, Tensor *values, Tensor *places) {
    const Expr *place =
        selection_position(call, places, build_indices(call->builder, values->shape)[0]);
    return build_place(call->builder, build_zeros(call->builder, values->type, SHAPE(call, count)),
                       values, &place);
}

static Tensor *gathered(const Call *call, Tensor *tensor, Tensor *indices, int axis) {
    return indexing_take(call, call_value_of(call, tensor), indices, axis);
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
    Tensor *order = build_counting(call->builder, matrix->shape.dims[0]);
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
    Rows rows = rows_along(call, matrix->shape, INTEGER_LIST(1));
    const Expr *before = READ(call, matrix, expr_plus(pool, rows.inside[0], -1), rows.inside[1]);
    const Expr *differs =
        CONVERT(ELEMENT_I32, NOT_EQUAL(build_read(call->builder, matrix, rows.inside), before));
    const Expr *any = ABOVE(rows_read(call, &rows, rows_fold(call, &rows, OP_MAXIMUM, differs)), 0);
    return graph_map(call->graph, rows.rows, OR(any, LESS(rows.row[0], SIZE(1))));
}

static Distinct find_by_sorting(const Call *call, Tensor *matrix) {
    ExprPool *pool = call->pool;
    const Expr *length = matrix->shape.dims[0];
    Tensor *order = order_of_rows(call, matrix);
    Kept runs = selection_keep(call, starts_of_runs(call, gathered(call, matrix, order, 0)));
    Shape distinct = runs.positions->shape;
    const Expr *following = expr_plus(pool, build_indices(call->builder, distinct)[0], 1);
    const Expr *end = SELECT(LESS(following, distinct.dims[0]),
                             READ(call, runs.positions, following), CONVERT(ELEMENT_I32, length));
    Distinct found = {gathered(call, order, runs.positions, 0)};
    found.counts =
        graph_map(call->graph, distinct, SUBTRACT(end, own_element(call, runs.positions)));
    found.inverse = placed(call, length, runs.ranks, order);
    return found;
}

// A table into which `op` folds each value at its key.
static Tensor *tally(const Call *call, Tensor *keys, Tensor *values, const Expr *entries, Op op) {
    Builder *builder = call->builder;
    Tensor *table = graph_map(call->graph, SHAPE(call, entries),
                              reduction_identity(call->pool, op, ELEMENT_I32));
    SliceMap map = {
        .collapsed_axes = INTEGER_LIST(0), .start_axes = INTEGER_LIST(0), .vector_axis = 1};
    return build_scatter(builder, tensors_of(builder, table), keys, tensors_of(builder, values),
                         &map, build_combiner(builder, op, ELEMENT_I32, 1), false)
        .items[0];
}

static Distinct find_by_counting(const Call *call, Tensor *vector, Tensor *least,
                                 const Expr *entries) {
    ExprPool *pool = call->pool;
    Shape line = vector->shape;
    const Expr *key = SUBTRACT(own_element(call, vector), own_element(call, least));
    key = expr_bitcast(pool, element_as_integer(key->type, false), key);
    Tensor *keys = graph_map(call->graph, line, CONVERT(ELEMENT_I32, key));
    Tensor *ones = graph_map(call->graph, line, expr_integer(pool, ELEMENT_I32, 1));
    Tensor *counts = tally(call, keys, ones, entries, OP_ADD);
    Tensor *firsts =
        tally(call, keys, build_counting(call->builder, line.dims[0]), entries, OP_MINIMUM);
    Kept present = selection_keep(call, counts);
    Distinct found = {gathered(call, firsts, present.positions, 0)};
    found.counts = gathered(call, counts, present.positions, 0);
    found.inverse = gathered(call, present.ranks, keys, 0);
    return found;
}

static Tensor *extreme(const Call *call, Tensor *vector, Op op) {
    return graph_reduce(
        call->graph, (Shape){0}, vector->shape, op,
        reduction_identity(call->pool, op, vector->type),
        build_read(call->builder, vector, build_steps(call->builder, vector->shape)));
}

static Distinct find_distinct(const Call *call, Tensor *matrix) {
    ExprPool *pool = call->pool;
    const Expr *length = matrix->shape.dims[0];
    if (element_is_float(matrix->type) || !expr_is(matrix->shape.dims[1], 1) ||
        length->max < LEAST_COUNTED) {
        return find_by_sorting(call, matrix);
    }
    Tensor *vector = shape_take(call, matrix, 1, SIZE(0));
    Tensor *least = extreme(call, vector, OP_MINIMUM);
    const Expr *span =
        SUBTRACT(own_element(call, extreme(call, vector, OP_MAXIMUM)), own_element(call, least));
    span = CONVERT(ELEMENT_U64, expr_bitcast(pool, element_as_integer(span->type, false), span));
    const Expr *entries = build_read_count(
        call->builder,
        build_scalar(call->builder,
                     CONVERT(ELEMENT_I32, PLUS(WITH(MINIMUM, span, MOST_ENTRIES), 1))));
    Block *outer = call->graph->block;
    int symbols = call->graph->symbol_count;
    Block *blocks[2];
    for (int counts = 0; counts < 2; counts++) {
        blocks[counts] = build_enter_block(call->builder, (TensorList){0});
        Distinct found =
            counts ? find_by_counting(call, vector, least, entries) : find_by_sorting(call, matrix);
        tensors_append(call->builder, &blocks[counts]->yields,
                       (TensorList){(Tensor *[]){found.firsts, found.counts, found.inverse}, 3});
    }
    call->graph->block = outer;
    const Expr *fits =
        LESS_EQUAL(entries, MINIMUM(expr_times(pool, length, TABLE_SHARE), SIZE(MOST_ENTRIES)));
    Tensor **results = build_choice(call->builder, fits, blocks, symbols)->results.items;
    return (Distinct){results[0], results[1], results[2]};
}

static void translate_unique(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    int axis = 0;
    Tensor *tensor = selection_along_axis(call, &axis);
    Shape flat = SHAPE(call, tensor->shape.dims[axis],
                       shape_count(pool, build_shape_without(builder, tensor->shape, axis)));
    Tensor *matrix = build_reshape(builder, shape_move_axis(call, tensor, axis, 0), flat);
    matrix = matrix->type == ELEMENT_I1 ? build_convert(builder, matrix, ELEMENT_U8) : matrix;
    Distinct found = find_distinct(call, matrix);
    if (!call_integer(call, "sorted", 1)) {
        const Expr *count = found.firsts->shape.dims[0];
        Tensor *numbers = build_counting(builder, count);
        Tensor *by_first = sorted_by(call, found.firsts, numbers);
        found.counts = gathered(call, found.counts, by_first, 0);
        found.firsts = gathered(call, found.firsts, by_first, 0);
        found.inverse = gathered(call, placed(call, count, numbers, by_first), found.inverse, 0);
    }
    call_return(call, gathered(call, tensor, found.firsts, axis));
    Tensor *others[] = {found.firsts, found.inverse, found.counts};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        call_return(call, build_convert(builder, others[i], ELEMENT_I64));
    }
}

const Operator ONNX_UNIQUE_OPS[] = {
    {"Unique", "T", translate_unique, .attributes = "axis:i sorted:b"},
    {0},
};
