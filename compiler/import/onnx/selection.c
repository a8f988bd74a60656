#include "compiler/import/onnx/selection.h"

#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/scan.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/sorting.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

// 0, 1, 2 and so on, as i32.
static Tensor *counting(const Call *call, const Expr *count) {
    ExprPool *pool = call->pool;
    build_check(call->builder, LESS_EQUAL(count, SIZE(INT32_MAX)),
                "{0} elements are past the limit of 2^31", (ExprList){&count, 1});
    Shape line = SHAPE(call, count);
    return graph_map(call->graph, line,
                     CONVERT(ELEMENT_I32, build_indices(call->builder, line)[0]));
}

const Expr *selection_position(const Call *call, Tensor *vector, const Expr *index) {
    return expr_convert(call->pool, ELEMENT_INDEX, READ(call, vector, index));
}

// A vector of `count` elements, with each of `values` at the place that `places` has for it.
static Tensor *placed(const Call *call, const Expr *count, Tensor *values, Tensor *places) {
    const Expr *place =
        selection_position(call, places, build_indices(call->builder, values->shape)[0]);
    return build_place(call->builder, build_zeros(call->builder, values->type, SHAPE(call, count)),
                       values, &place);
}

Kept selection_keep(const Call *call, Tensor *flags) {
    ExprPool *pool = call->pool;
    Tensor *ones = build_convert(
        call->builder, build_convert(call->builder, shape_flatten(call, flags), ELEMENT_I1),
        ELEMENT_I32);
    const Expr *length = ones->shape.dims[0];
    Tensor *totals = build_cumulative(call->builder, ones, 0, OP_ADD, false);
    const Expr *last = READ(call, totals, expr_plus(pool, length, -1));
    const Expr *count = call_read_count(
        call, build_scalar(call->builder, SELECT(LESS(SIZE(0), length), last, CONSTANT(last, 0))));
    Kept kept = {.ranks = graph_map(call->graph, ones->shape, PLUS(own_element(call, totals), -1))};
    Tensor *places =
        graph_map(call->graph, ones->shape,
                  PLUS(MULTIPLY(own_element(call, ones), own_element(call, totals)), -1));
    kept.positions = placed(call, count, counting(call, length), places);
    return kept;
}

const Expr *selection_coordinate(const Call *call, Shape shape, Tensor *addresses,
                                 const Expr *index, const Expr *entry) {
    ExprPool *pool = call->pool;
    const Expr **position = shape_position(pool, shape, selection_position(call, addresses, index));
    return CONVERT(ELEMENT_I64, pick_entry(pool, (ExprList){position, shape.rank}, entry));
}

static void translate_non_zero(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    tensor = tensor->shape.rank ? tensor : shape_flatten(call, tensor);
    Tensor *positions = selection_keep(call, tensor).positions;
    Shape domain = SHAPE(call, SIZE(tensor->shape.rank), positions->shape.dims[0]);
    const Expr **at = build_indices(call->builder, domain);
    call_return_map(call, domain,
                    selection_coordinate(call, tensor->shape, positions, at[1], at[0]));
}

// The input, flattened unless the call names an axis.
static Tensor *along_axis(const Call *call, int *axis) {
    Tensor *tensor = call_tensor(call, 0);
    tensor = call_attribute(call, "axis") ? tensor : shape_flatten(call, tensor);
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
    call_return(call, gathered(call, tensor, selection_keep(call, flags).positions, axis));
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
    Rows rows = rows_along(call, matrix->shape, INTEGER_LIST(1));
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
    Kept runs = selection_keep(call, starts_of_runs(call, gathered(call, matrix, order, 0)));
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

// To ONNX, the zeros are equal, and so are all NaNs, which are the largest.
static Tensor *as_ranked(const Call *call, Tensor *tensor) {
    ExprPool *pool = call->pool;
    if (!element_is_float(tensor->type)) {
        return tensor;
    }
    const Expr *x = own_element(call, tensor);
    return graph_map(call->graph, tensor->shape,
                     SELECT(EQUAL(x, x), SELECT(IS(x, 0), CONSTANT(x, 0), x), CONSTANT(x, NAN)));
}

static void translate_top_k(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    int last = tensor->shape.rank - 1;
    int axis = call_axis(call, call_integer(call, "axis", -1), tensor->shape.rank);
    const Expr *count = call_value(call, 1) ? call_size(call, 1)
                                            : expr_size(call->pool, call_integer(call, "k", -1));
    count = build_valid_size(call->builder, count);
    tensor = shape_move_axis(call, tensor, axis, last);
    Tensor *places =
        build_top_k(call->builder, as_ranked(call, tensor), count, call_integer(call, "largest", 1))
            .items[1];
    const Expr **position = build_indices(call->builder, places->shape);
    position[last] = expr_convert(call->pool, ELEMENT_INDEX, own_element(call, places));
    call_return(call,
                shape_move_axis(call, build_view(call->builder, tensor, places->shape, position),
                                last, axis));
    call_return(
        call, build_convert(call->builder, shape_move_axis(call, places, last, axis), ELEMENT_I64));
}

const Operator ONNX_SELECTION_OPS[] = {
    {"Compress", "TB", translate_compress, .attributes = "axis:i"},
    {"NonZero", "T", translate_non_zero},
    {"TopK", "N|i", translate_top_k, .attributes = "axis:i k:i-9! largest:b11- sorted:b11-"},
    {"Unique", "T", translate_unique, .attributes = "axis:i sorted:b"},
    {0},
};
