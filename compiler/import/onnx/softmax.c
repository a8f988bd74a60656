// Softmax, LogSoftmax and Hardmax.
#include "compiler/import/decompose/softmax.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shorthand.h"

// Before opset 13, a row is all the axes from `axis` on.
static Integers softmax_axes(const Call *call) {
    int rank = call_tensor(call, 0)->shape.rank;
    Integers axes =
        call_axes_from(call, call_integer(call, "axis", call->opset < 13 ? 1 : -1), rank);
    axes.count = call->opset < 13 ? axes.count : 1;
    return axes;
}

static void translate_softmax(Call *call) {
    call_return_like_input(call, build_softmax(call->builder, call_tensor(call, 0),
                                               softmax_axes(call), SOFTMAX_MULTIPLIES));
}

static void translate_log_softmax(Call *call) {
    call_return_like_input(
        call, build_log_softmax(call->builder, call_tensor(call, 0), softmax_axes(call)));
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
