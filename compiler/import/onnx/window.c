#include "compiler/import/onnx/window.h"

#include "compiler/import/onnx/shorthand.h"

AutoPad window_auto_pad(const Call *call) {
    return (AutoPad)call_choice(call, "auto_pad", "NOTSET|SAME_UPPER|SAME_LOWER|VALID");
}

Window *window_attributes(const Call *call, Shape sizes) {
    ExprPool *pool = call->pool;
    int count = sizes.rank;
    Integers strides = call_integers(call, "strides", count, 1, 1);
    Integers dilations = call_integers(call, "dilations", count, 1, 1);
    Integers pads = window_auto_pad(call) == AUTO_PAD_NOT_SET
                        ? call_integers(call, "pads", 2 * count, INT32_MIN, 0)
                        : integers_repeat(call->arena, 2 * count, 0);
    Window *windows = NEW_ARRAY(call->arena, Window, count);
    for (int i = 0; i < count; i++) {
        windows[i] = (Window){sizes.dims[i],
                              SIZE(strides.items[i]),
                              SIZE(dilations.items[i]),
                              {SIZE(pads.items[i]), SIZE(pads.items[count + i]), SIZE(1)}};
    }
    return windows;
}

void window_check_kernel(const Call *call, Shape sizes) {
    ExprPool *pool = call->pool;
    Integers stated = call_integers(call, "kernel_shape", sizes.rank, -1, -1);
    for (int i = 0; i < sizes.rank && stated.items[i] >= 0; i++) {
        const Expr *both[] = {SIZE(stated.items[i]), sizes.dims[i]};
        build_check(call->builder, EQUAL(both[0], both[1]),
                    "the attribute kernel_shape has size {0} where the weights have {1}",
                    (ExprList){both, 2});
    }
    Integers pads = call_constants(call, -1, "pads");
    FOR_EACH (pad, pads) {
        call_require(call, *pad == 0 || window_auto_pad(call) == AUTO_PAD_NOT_SET,
                     "the attributes pads and auto_pad cannot both be given");
    }
}

const Expr *window_extent(const Call *call, const Window *window) {
    return build_spread_size(call->builder, window->size, window->dilation);
}

Window *window_over(const Call *call, Shape sizes, Shape spatial) {
    ExprPool *pool = call->pool;
    Window *windows = window_attributes(call, sizes);
    AutoPad mode = window_auto_pad(call);
    for (int i = 0; i < sizes.rank && (mode == AUTO_PAD_SAME_UPPER || mode == AUTO_PAD_SAME_LOWER);
         i++) {
        int64_t stride = windows[i].stride->value;
        const Expr *last = expr_plus(pool, expr_ceil_divide(pool, spatial.dims[i], stride), -1);
        const Expr *needed = ADD(expr_times(pool, last, stride), window_extent(call, &windows[i]));
        const Expr *total = MAXIMUM(SUBTRACT(needed, spatial.dims[i]), SIZE(0));
        windows[i].padding.low =
            DIVIDE(expr_plus(pool, total, mode == AUTO_PAD_SAME_LOWER), SIZE(2));
        windows[i].padding.high = SUBTRACT(total, windows[i].padding.low);
    }
    return windows;
}

Tensor *window_pad(const Call *call, Tensor *tensor, const Window *windows, const Expr *value) {
    Window all[MAX_RANK];
    for (int i = 0; i < tensor->shape.rank; i++) {
        all[i] = i < 2 ? build_unit_window(call->builder) : windows[i - 2];
    }
    return build_window_padding(call->builder, tensor, all, value);
}
