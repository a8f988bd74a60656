// Experimental operators that ONNX dropped in opset 10, and that old image models still have.
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"
#include "compiler/import/onnx/slice.h"

static void translate_scale(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    const Expr *x = TIMES(WIDEN(own_element(call, tensor)), call_real(call, "scale", 1));
    const Onnx__Attribute *bias = call_attribute(call, "bias");
    if (bias && bias->n_reals) {
        Shape channels = SHAPE(call, SIZE((int64_t)bias->n_reals));
        const Expr *sizes[] = {channels.dims[0], call_ranked(call, 0, 4, 4)->shape.dims[1]};
        build_check(call->builder, EQUAL(sizes[0], sizes[1]),
                    "the attribute bias has {0} entries, but the image has {1} channels",
                    (ExprList){sizes, 2});
        Tensor *biases = call_floats(call, bias->reals, channels);
        x = ADD(x, CONVERT(x->type,
                           READ(call, biases, build_indices(call->builder, tensor->shape)[1])));
    }
    call_return_map(call, tensor->shape, CONVERT(tensor->type, x));
}

// The borders are left, top, right and bottom. The attribute scale is the size that is kept.
static void translate_crop(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 4, 4);
    Integers borders = call_integers(call, "border", 4, 0, -1);
    const Onnx__Attribute *scale = call_attribute(call, "scale");
    Integers kept = call_integers(call, "scale", 2, 0, 0);
    for (int i = 0; i < 2; i++) {
        const Expr *size = tensor->shape.dims[2 + i];
        const Expr *start = SIZE(borders.items[1 - i]);
        const Expr *inner = expr_plus(pool, size, -borders.items[1 - i] - borders.items[3 - i]);
        const Expr *count = scale && scale->n_integers ? SIZE(kept.items[i]) : inner;
        build_check(call->builder,
                    AND(LESS_EQUAL(SIZE(0), inner), LESS_EQUAL(ADD(start, count), size)),
                    "an axis of {0} elements is too short for the border and the scale",
                    (ExprList){&size, 1});
        tensor = slice_along(call, tensor, 2 + i, start, MAXIMUM(count, SIZE(0)));
    }
    call_return(call, tensor);
}

const Operator ONNX_RETIRED_OPS[] = {
    {"Crop", "T", translate_crop, .attributes = "border:I scale:I"},
    {"ImageScaler", "F", translate_scale, .attributes = "bias:F scale:f"},
    {"Scale", "F", translate_scale, .attributes = "scale:f"},
    {0},
};
