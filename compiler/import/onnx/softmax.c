#include "compiler/import/onnx/softmax.h"

#include <float.h>

#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shorthand.h"

static Tensor *below_maximum(const Call *call, const Rows *rows, Tensor *tensor, bool guarded) {
    ExprPool *pool = call->pool;
    const Expr *item = rows_item(call, rows, tensor);
    const Expr *lowest = CONSTANT(item, item->type == ELEMENT_F64 ? -DBL_MAX : -FLT_MAX);
    Tensor *most = graph_reduce(call->graph, rows->rows, rows->steps, OP_MAXIMUM,
                                guarded ? lowest : CONSTANT(item, -INFINITY), item);
    return graph_map(call->graph, rows->whole,
                     SUBTRACT(WIDEN(own_element(call, tensor)), rows_read(call, rows, most)));
}

Tensor *softmax_along(const Call *call, Tensor *tensor, Integers axes, bool guarded) {
    ExprPool *pool = call->pool;
    Rows rows = rows_along(call, tensor->shape, axes);
    Tensor *shifted = below_maximum(call, &rows, tensor, guarded);
    Tensor *powers = graph_map(call->graph, rows.whole, UNARY(EXP, own_element(call, shifted)));
    const Expr *sum =
        rows_read(call, &rows, rows_fold(call, &rows, OP_ADD, rows_item(call, &rows, powers)));
    Tensor *shares =
        graph_map(call->graph, rows.rows, OVER(1, guarded ? WITH(MAXIMUM, sum, 1) : sum));
    return graph_map(call->graph, rows.whole,
                     MULTIPLY(own_element(call, powers), rows_read(call, &rows, shares)));
}

Tensor *softmax_log_along(const Call *call, Tensor *tensor, Integers axes) {
    ExprPool *pool = call->pool;
    Rows rows = rows_along(call, tensor->shape, axes);
    Tensor *shifted = below_maximum(call, &rows, tensor, false);
    Tensor *sums = rows_fold(call, &rows, OP_ADD, UNARY(EXP, rows_item(call, &rows, shifted)));
    Tensor *logs = graph_map(call->graph, rows.rows, UNARY(LOG, rows_read(call, &rows, sums)));
    return graph_map(call->graph, rows.whole,
                     SUBTRACT(own_element(call, shifted), rows_read(call, &rows, logs)));
}

// Before opset 13, a row is all the axes from `axis` on.
static Integers softmax_axes(const Call *call) {
    int rank = call_tensor(call, 0)->shape.rank;
    Integers axes =
        call_axes_from(call, call_integer(call, "axis", call->opset < 13 ? 1 : -1), rank);
    axes.count = call->opset < 13 ? axes.count : 1;
    return axes;
}

static void translate_softmax(Call *call) {
    call_return_like_input(call,
                           softmax_along(call, call_tensor(call, 0), softmax_axes(call), false));
}

static void translate_log_softmax(Call *call) {
    call_return_like_input(call, softmax_log_along(call, call_tensor(call, 0), softmax_axes(call)));
}

static void translate_hardmax(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    Rows rows = rows_along(call, tensor->shape, softmax_axes(call));
    Tensor *found = rows_find(call, &rows, OP_MAXIMUM, rows_item(call, &rows, tensor), false);
    const Expr *own = shape_address(pool, rows.steps,
                                    build_indices(call->builder, rows.whole) + rows.axes.items[0]);
    call_return_map(
        call, rows.whole,
        CONVERT(tensor->type, EQUAL(CONVERT(found->type, own), rows_read(call, &rows, found))));
}

const Operator ONNX_SOFTMAX_OPS[] = {
    {"Hardmax", "F", translate_hardmax, .attributes = "axis:i"},
    {"LogSoftmax", "F", translate_log_softmax, .attributes = "axis:i"},
    {"Softmax", "F", translate_softmax, .attributes = "axis:i"},
    {0},
};
