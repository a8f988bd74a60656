#include "compiler/import/onnx/reduction.h"

#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/scan.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"

// A reduction of this few integers is written out, so that one over sizes folds into a size.
enum { MAX_WRITTEN_OUT = 8 };

Rows rows_along(const Call *call, Shape shape, Integers axes) {
    ExprPool *pool = call->pool;
    Rows rows = {shape, shape_of(call->graph, shape.rank, shape.dims), .axes = axes};
    rows.inside = build_indices(call->builder, shape);
    for (int i = 0; i < shape.rank; i++) {
        if (integers_find(axes, i) >= 0) {
            rows.inside[i] = expr_counter(pool, OP_STEP, rows.steps.rank, shape.dims[i]);
            rows.steps = build_shape_plus(call->builder, rows.steps, shape.dims[i]);
            rows.rows.dims[i] = SIZE(1);
        }
    }
    rows.length = shape_count(pool, rows.steps);
    rows.row = build_indices(call->builder, rows.rows);
    return rows;
}

const Expr *rows_item(const Call *call, const Rows *rows, Tensor *tensor) {
    return expr_widened(call->pool, build_read(call->builder, tensor, rows->inside));
}

const Expr *rows_read(const Call *call, const Rows *rows, Tensor *per_row) {
    return expr_widened(call->pool, build_read(call->builder, per_row, rows->row));
}

Tensor *rows_fold(const Call *call, const Rows *rows, Op op, const Expr *item) {
    ExprPool *pool = call->pool;
    const Expr *result = reduction_identity(pool, op, item->type);
    if (element_is_float(item->type) || !expr_is(shape_count(pool, rows->rows), 1) ||
        !expr_is_constant(rows->length) || rows->length->value > MAX_WRITTEN_OUT ||
        rows->length->value < 1) {
        return graph_reduce(call->graph, rows->rows, rows->steps, op, result, item);
    }
    for (int64_t i = 0; i < rows->length->value; i++) {
        Bindings step = {.steps = shape_position(pool, rows->steps, SIZE(i))};
        const Expr *next = expr_substitute(pool, item, step);
        result = i ? expr_binary(pool, op, result, next) : next;
    }
    return graph_map(call->graph, rows->rows, result);
}

Tensor *rows_mean(const Call *call, const Rows *rows, const Expr *item) {
    ExprPool *pool = call->pool;
    const Expr *sum = rows_read(call, rows, rows_fold(call, rows, OP_ADD, item));
    return graph_map(call->graph, rows->rows, DIVIDE(sum, CONVERT(sum->type, rows->length)));
}

Tensor *rows_find(const Call *call, const Rows *rows, Op op, const Expr *item, bool last) {
    ExprPool *pool = call->pool;
    const Expr *best = rows_read(call, rows, rows_fold(call, rows, op, item));
    const Expr *found = build_is_extreme(pool, item, best);
    ElementType type = rows->length->min > INT32_MAX ? ELEMENT_I64 : ELEMENT_I32;
    if (type == ELEMENT_I32) {
        build_check(call->builder, LESS_EQUAL(rows->length, SIZE(INT32_MAX)),
                    "the axis has {0} elements, and the limit for a dynamic axis is 2^31",
                    EXPRS(rows->length));
    }
    const Expr *number =
        CONVERT(type, shape_address(pool, rows->steps, build_steps(call->builder, rows->steps)));
    Op choice = last ? OP_MAXIMUM : OP_MINIMUM;
    return rows_fold(call, rows, choice,
                     SELECT(found, number, reduction_identity(pool, choice, type)));
}

static void return_rows(Call *call, const Rows *rows, ElementType type, const Expr *element) {
    Tensor *result = graph_map(call->graph, rows->rows, expr_convert(call->pool, type, element));
    for (int i = rows->rows.rank - 1; i >= 0 && !call_integer(call, "keepdims", 1); i--) {
        if (integers_find(rows->axes, i) >= 0) {
            result = shape_take(call, result, i, expr_size(call->pool, 0));
        }
    }
    call_return(call, result);
}

static const Expr *folded(const Call *call, const Rows *rows, Op op, const Expr *item) {
    return rows_read(call, rows, rows_fold(call, rows, op, item));
}

static const Expr *as_float(ExprPool *pool, const Expr *x) {
    return element_is_float(x->type) ? x : CONVERT(ELEMENT_F64, x);
}

static const Expr *log_sum_exp(const Call *call, const Rows *rows, const Expr *x) {
    ExprPool *pool = call->pool;
    const Expr *most = folded(call, rows, OP_MAXIMUM, x);
    const Expr *shift = SELECT(BELOW(ABS(most), INFINITY), most, CONSTANT(x, 0));
    return ADD(UNARY(LOG, folded(call, rows, OP_ADD, UNARY(EXP, SUBTRACT(x, shift)))), shift);
}

typedef enum {
    REDUCE_L1,
    REDUCE_L2,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP,
    REDUCE_MAX,
    REDUCE_MEAN,
    REDUCE_MIN,
    REDUCE_PRODUCT,
    REDUCE_SUM,
    REDUCE_SUM_SQUARE,
} Reduction;

static const Expr *reduce(const Call *call, const Rows *rows, Reduction reduction, const Expr *x) {
    ExprPool *pool = call->pool;
    switch (reduction) {
    case REDUCE_L1:
        return folded(call, rows, OP_ADD, ABS(x));
    case REDUCE_L2:
        x = as_float(pool, x);
        return UNARY(SQRT, folded(call, rows, OP_ADD, MULTIPLY(x, x)));
    case REDUCE_LOG_SUM:
        return UNARY(LOG, folded(call, rows, OP_ADD, as_float(pool, x)));
    case REDUCE_LOG_SUM_EXP:
        return log_sum_exp(call, rows, as_float(pool, x));
    case REDUCE_MAX:
        return folded(call, rows, OP_MAXIMUM, x);
    case REDUCE_MEAN:
        // The sum of integers may not fit where their mean does.
        x = element_is_float(x->type) || element_info(x->type)->bytes == 8
                ? x
                : CONVERT(ELEMENT_I64, x);
        // That of no elements is 0, as in ONNX Runtime.
        return DIVIDE(folded(call, rows, OP_ADD, x),
                      CONVERT(x->type, MAXIMUM(rows->length, SIZE(1))));
    case REDUCE_MIN:
        return folded(call, rows, OP_MINIMUM, x);
    case REDUCE_PRODUCT:
        return folded(call, rows, OP_MULTIPLY, x);
    case REDUCE_SUM:
        return folded(call, rows, OP_ADD, x);
    case REDUCE_SUM_SQUARE:
        return folded(call, rows, OP_ADD, MULTIPLY(x, x));
    }
    return x;
}

static void translate_reduce(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_axes(call, call_constants(call, 1, "axes"), tensor->shape.rank);
    if (!axes.count && !call_integer(call, "noop_with_empty_axes", 0)) {
        axes = integers_range(call->arena, 0, tensor->shape.rank);
    }
    Rows rows = rows_along(call, tensor->shape, axes);
    return_rows(call, &rows, tensor->type,
                reduce(call, &rows, (Reduction)call->variant, rows_item(call, &rows, tensor)));
}

static void translate_find(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    int axis = call_axis(call, call_integer(call, "axis", 0), tensor->shape.rank);
    Rows rows = rows_along(call, tensor->shape, integers_repeat(call->arena, 1, axis));
    build_check(call->builder,
                OR(LESS(SIZE(0), rows.length), EQUAL(shape_count(pool, rows.rows), SIZE(0))),
                "an empty axis has no largest or smallest element", (ExprList){0});
    Tensor *found = rows_find(call, &rows, (Op)call->variant, rows_item(call, &rows, tensor),
                              call_integer(call, "select_last_index", 0));
    return_rows(call, &rows, ELEMENT_I64, rows_read(call, &rows, found));
}

static void translate_cumulative(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_axes(call, call_constants(call, 1, NULL), tensor->shape.rank);
    call_require(call, axes.count == 1, "the input axis has %d elements, but must have one",
                 axes.count);
    int axis = (int)axes.items[0];
    bool backward = call_integer(call, "reverse", 0);
    if (call_integer(call, "exclusive", 0)) {
        const Expr *shift = SIZE(backward ? -1 : 1);
        tensor = pad_along(call, tensor, axis, shift, NEGATE(shift),
                           reduction_identity(pool, (Op)call->variant, tensor->type));
    }
    call_return(call, build_cumulative(call->builder, tensor, axis, (Op)call->variant, backward));
}

static void translate_log_cum_sum_exp(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    int axis = call_axis(call, call_integer(call, "axis", 0), tensor->shape.rank);
    ElementType wide = element_widened(tensor->type);
    const Expr *a = expr_leaf(pool, OP_STATE, wide, 0);
    const Expr *b = expr_leaf(pool, OP_ITEM, wide, 0);
    const Expr *gap = SELECT(EQUAL(a, b), CONSTANT(a, 0), NEGATE(ABS(SUBTRACT(a, b))));
    const Expr *sum = ADD(MAXIMUM(a, b), UNARY(LOG1P, UNARY(EXP, gap)));
    const Expr *identity = CONSTANT(a, -INFINITY);
    TensorList sums = build_scan(call->builder, tensors_of(call->builder, tensor), axis, false,
                                 (Combiner){&sum, 1}, (ExprList){&identity, 1});
    call_return(call, build_convert(call->builder, sums.items[0], tensor->type));
}

#define REDUCE_ATTRIBUTES "axes:I-17 keepdims:b noop_with_empty_axes:b18-"

const Operator ONNX_REDUCTION_OPS[] = {
    {"ArgMax", "N", translate_find, OP_MAXIMUM,
     .attributes = "axis:i keepdims:b select_last_index:b12-"},
    {"ArgMin", "N", translate_find, OP_MINIMUM,
     .attributes = "axis:i keepdims:b select_last_index:b12-"},
    {"CumProd", "Ni", translate_cumulative, OP_MULTIPLY, .attributes = "exclusive:b reverse:b"},
    {"CumSum", "Ni", translate_cumulative, OP_ADD, .attributes = "exclusive:b reverse:b"},
    {"LogCumSumExp", "F", translate_log_cum_sum_exp, .attributes = "axis:i"},
    {"ReduceL1", "N|i", translate_reduce, REDUCE_L1, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceL2", "N|i", translate_reduce, REDUCE_L2, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceLogSum", "N|i", translate_reduce, REDUCE_LOG_SUM, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceLogSumExp", "N|i", translate_reduce, REDUCE_LOG_SUM_EXP,
     .attributes = REDUCE_ATTRIBUTES},
    {"ReduceMax", "T|i", translate_reduce, REDUCE_MAX, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceMean", "N|i", translate_reduce, REDUCE_MEAN, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceMin", "T|i", translate_reduce, REDUCE_MIN, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceProd", "N|i", translate_reduce, REDUCE_PRODUCT, .attributes = REDUCE_ATTRIBUTES},
    {"ReduceSum", "N|i", translate_reduce, REDUCE_SUM,
     .attributes = "axes:I-12 keepdims:b noop_with_empty_axes:b13-"},
    {"ReduceSumSquare", "N|i", translate_reduce, REDUCE_SUM_SQUARE,
     .attributes = REDUCE_ATTRIBUTES},
    {0},
};
