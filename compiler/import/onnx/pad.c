#include "compiler/import/onnx/pad.h"

#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"

static Padding *no_padding(const Call *call) {
    ExprPool *pool = call->pool;
    Padding *padding = NEW_ARRAY(call->arena, Padding, MAX_LOOPS);
    for (int i = 0; i < MAX_LOOPS; i++) {
        padding[i] = (Padding){SIZE(0), SIZE(0), SIZE(1)};
    }
    return padding;
}

Tensor *pad_along(const Call *call, Tensor *tensor, int axis, const Expr *low, const Expr *high,
                  const Expr *value) {
    Padding *padding = no_padding(call);
    padding[axis].low = low;
    padding[axis].high = high;
    return build_pad(call->builder, tensor, padding, value);
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

// Negative padding crops first, and the border is made from what is left.
static Tensor *pad_from_inside(const Call *call, Tensor *tensor, int axis, Padding pad, int mode) {
    ExprPool *pool = call->pool;
    const Expr *size = tensor->shape.dims[axis];
    const Expr *cut = MAXIMUM(NEGATE(pad.low), SIZE(0));
    const Expr *kept = SUBTRACT(ADD(size, MINIMUM(pad.high, SIZE(0))), cut);
    const Expr *last = expr_plus(pool, kept, -1);
    const Expr *total = build_valid_size(call->builder, ADD(size, ADD(pad.low, pad.high)));
    build_check(call->builder, OR(LESS(SIZE(0), kept), EQUAL(total, SIZE(0))),
                "an empty axis can only be padded with the mode constant", (ExprList){0});
    Shape domain = build_shape_with(call->builder, tensor->shape, axis, total);
    const Expr **position = build_indices(call->builder, domain);
    const Expr *own = position[axis];
    const Expr *start = MAXIMUM(pad.low, SIZE(0));
    const Expr *offset = SUBTRACT(own, start);
    position[axis] = ADD(cut, offset);
    const Expr *inside = build_read(call->builder, tensor, position);
    if (mode == PAD_REFLECT) {
        const Expr *period = expr_times(pool, last, 2);
        bool once = expr_is(LESS(MAXIMUM(pad.low, pad.high), kept), 1);
        offset = once ? MAXIMUM(offset, NEGATE(offset)) : expr_remainder(pool, offset, period);
        offset = MINIMUM(offset, SUBTRACT(period, offset));
    }
    offset = mode == PAD_WRAP ? expr_remainder(pool, offset, kept)
                              : MAXIMUM(MINIMUM(offset, last), SIZE(0));
    position[axis] = ADD(cut, offset);
    const Expr *border = build_read(call->builder, tensor, position);
    if (axis < domain.rank - 1) {
        return graph_map(call->graph, domain, border);
    }
    // Along a row, it is a concatenation, so that the middle is copied in whole vectors.
    return graph_map(
        call->graph, domain,
        SELECT(LESS(own, start), border, SELECT(LESS(own, ADD(start, kept)), inside, border)));
}

static void translate_pad(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_named_axes(call, 3, tensor->shape.rank);
    ExprList pads = call_sizes_or_attribute(call, 1, "pads");
    call_require(call, pads.count == 2 * axes.count,
                 "pads has %d entries, but must have %d, two for each axis", pads.count,
                 2 * axes.count);
    int mode = call_choice(call, "mode", "constant|reflect|edge|wrap");
    Padding *padding = no_padding(call);
    for (int i = 0; i < axes.count; i++) {
        Padding *pad = &padding[axes.items[i]];
        pad->low = pads.items[i];
        pad->high = pads.items[axes.count + i];
        if (mode != PAD_CONSTANT && !(expr_is(pad->low, 0) && expr_is(pad->high, 0))) {
            tensor = pad_from_inside(call, tensor, (int)axes.items[i], *pad, mode);
        }
    }
    if (mode == PAD_CONSTANT) {
        const Expr *value = expr_float(call->pool, tensor->type, call_real(call, "value", 0));
        tensor = build_pad(call->builder, tensor, padding, call_scalar(call, 2, value));
    }
    call_return(call, tensor);
}

static void translate_center_crop_pad(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_named_axes(call, -1, tensor->shape.rank);
    ExprList sizes = call_sizes(call, 1);
    call_require(call, sizes.count == axes.count, "shape has %d entries, but there are %d axes",
                 sizes.count, axes.count);
    Padding *padding = no_padding(call);
    for (int i = 0; i < axes.count; i++) {
        const Expr *growth = SUBTRACT(build_valid_size(call->builder, sizes.items[i]),
                                      tensor->shape.dims[axes.items[i]]);
        const Expr *low = SELECT(LESS(growth, SIZE(0)), NEGATE(DIVIDE(NEGATE(growth), SIZE(2))),
                                 DIVIDE(growth, SIZE(2)));
        padding[axes.items[i]] = (Padding){low, SUBTRACT(growth, low), SIZE(1)};
    }
    call_return(call,
                build_pad(call->builder, tensor, padding, expr_constant(pool, tensor->type, 0)));
}

const Operator ONNX_PAD_OPS[] = {
    {"CenterCropPad", "Ti", translate_center_crop_pad, .attributes = "axes:I"},
    {"Pad", "T|iTi", translate_pad, .since = 2, .attributes = "mode:s pads:I-10! value:f-10"},
    {"com.microsoft.Pad", "Ti|T", translate_pad, .attributes = "mode:s"},
    {0},
};
