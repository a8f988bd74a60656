// Operators on images with their channels last or in blocks, which ONNX Runtime's optimiser writes.
// Each puts the channels first and applies the plain operator, since croft chooses its own layouts.
//
// In com.microsoft.nchwc, a tensor of shape [N, C, H, W] holds its elements in the order
// [N, C / B, H, W, B]. The size of a block, B, is the model's `channel_block`.
#include "base/integer.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pad.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/shorthand.h"
#include "compiler/import/onnx/slice.h"
#include "compiler/import/onnx/window.h"

static Tensor *channels_first(const Call *call, int input) {
    Tensor *tensor = call_ranked(call, input, 3, MAX_RANK);
    return shape_move_axis(call, tensor, tensor->shape.rank - 1, 1);
}

static void return_channels_last(Call *call, Tensor *tensor) {
    call_return(call, shape_move_axis(call, tensor, 1, tensor->shape.rank - 1));
}

static void translate_last_convolution(Call *call) {
    Tensor *image = channels_first(call, 0);
    Tensor *kernel = channels_first(call, 1);
    return_channels_last(call, operators_apply(call, "Conv", TENSORS(image, kernel)));
}

static void translate_last_maximum(Call *call) {
    return_channels_last(call, operators_apply(call, "MaxPool", TENSORS(channels_first(call, 0))));
}

static void translate_linear_convolution(Call *call) {
    if (call_integer(call, "channels_last", 0)) {
        return_channels_last(
            call, operators_apply(call, "QLinearConv", TENSORS(channels_first(call, 0))));
    } else {
        call_return(call, operators_apply(call, "QLinearConv", (TensorList){0}));
    }
}

static int64_t block_size(const Call *call) {
    int64_t block = call->importer->file->message->channel_block;
    call_require(call, block > 0,
                 "the model's NCHWc block size is not known: give it with --channel-block");
    return block;
}

static void require_fit(const Call *call, bool fits) {
    call_require(call, fits,
                 "its channels are not in NCHWc blocks of %lld, so ONNX Runtime optimised the "
                 "model for another processor. Give that block size with --channel-block, or save "
                 "the model with ORT_ENABLE_EXTENDED",
                 (long long)block_size(call));
}

static const Expr *block_count(const Call *call, const Expr *channels) {
    require_fit(call, expr_is_constant(channels) && channels->value % block_size(call) == 0);
    return expr_size(call->pool, channels->value / block_size(call));
}

// The elements of `tensor`, read as having the shape `stored`, and with those axes in this order.
static Tensor *reordered(const Call *call, Tensor *tensor, Shape stored, Integers order) {
    Builder *builder = call->builder;
    Tensor *moved = build_transpose(builder, build_reshape(builder, tensor, stored), order);
    return build_reshape(builder, moved, tensor->shape);
}

// NULL if the input is left out.
static Tensor *unblocked(const Call *call, int input) {
    Tensor *tensor = call_ranked(call, input, 4, 4);
    if (!tensor || call_value(call, input)->unblocked) {
        return tensor ? call_value(call, input)->unblocked : NULL;
    }
    const Expr *const *dims = tensor->shape.dims;
    const Expr *block = expr_size(call->pool, block_size(call));
    return reordered(call, tensor,
                     SHAPE(call, dims[0], block_count(call, dims[1]), dims[2], dims[3], block),
                     INTEGER_LIST(0, 1, 4, 2, 3));
}

static void return_blocked(Call *call, Tensor *tensor) {
    const Expr *const *dims = tensor->shape.dims;
    const Expr *block = expr_size(call->pool, block_size(call));
    Shape split = SHAPE(call, dims[0], block_count(call, dims[1]), block, dims[2], dims[3]);
    call_return(call, reordered(call, tensor, split, INTEGER_LIST(0, 1, 3, 4, 2)))->unblocked =
        tensor;
}

static void translate_reorder_input(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 4, 4);
    tensor = call_integer(call, "channels_last", 0) ? channels_first(call, 0) : tensor;
    const Expr *channels = tensor->shape.dims[1];
    call_require(call, expr_is_constant(channels), "the number of channels must be static");
    const Expr *padding = SIZE(round_up(channels->value, block_size(call)) - channels->value);
    return_blocked(
        call, pad_along(call, tensor, 1, SIZE(0), padding, expr_constant(pool, tensor->type, 0)));
}

static void translate_reorder_output(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = unblocked(call, 0);
    int64_t channels = call_positive(call, "channels", 0);
    require_fit(call, expr_is(tensor->shape.dims[1], round_up(channels, block_size(call))));
    tensor = slice_along(call, tensor, 1, SIZE(0), SIZE(channels));
    if (call_integer(call, "channels_last", 0)) {
        return_channels_last(call, tensor);
    } else {
        call_return(call, tensor);
    }
}

// A kernel is stored as [O / B, I / B, H, W, B inputs, B outputs]. With fewer inputs than a block
// they are not blocked, and unless it is depthwise the image is not either.
static void translate_blocked_convolution(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *kernel = call_ranked(call, 1, 4, 4);
    const Expr *const *dims = kernel->shape.dims;
    const Expr *block = SIZE(block_size(call));
    bool is_narrow = dims[1]->max < block->value;
    Shape stored =
        SHAPE(call, block_count(call, dims[0]), is_narrow ? dims[1] : block_count(call, dims[1]),
              dims[2], dims[3], is_narrow ? SIZE(1) : block, block);
    kernel = reordered(call, kernel, stored, INTEGER_LIST(0, 5, 1, 4, 2, 3));
    bool is_plain = is_narrow && call_integer(call, "group", 1) == 1;
    Tensor *image = is_plain ? call_ranked(call, 0, 4, 4) : unblocked(call, 0);
    Tensor *addend = unblocked(call, 3);
    return_blocked(call, operators_apply(call, "com.microsoft.FusedConv",
                                         TENSORS(image, kernel, call_tensor(call, 2), addend)));
}

static void translate_blocked_pool(Call *call) {
    return_blocked(call, operators_apply(call, call->node->op, TENSORS(unblocked(call, 0))));
}

// Unless it is linear and names its coordinates, it samples as Resize did in opset 10.
static void translate_blocked_upsample(Call *call) {
    enum { ASYMMETRIC_OPSET = 10, MAPPING_OPSET = 11 };
    bool maps = call_choice(call, "mode", "nearest|linear") &&
                call_attribute(call, "coordinate_transformation_mode");
    call->opset = maps ? MAPPING_OPSET : ASYMMETRIC_OPSET;
    return_blocked(call, operators_apply(call, "Resize", TENSORS(unblocked(call, 0))));
}

#define POOL_ATTRIBUTES "auto_pad:s ceil_mode:b dilations:I kernel_shape:I! pads:I strides:I"

const Operator ONNX_CHANNELS_OPS[] = {
    {"com.microsoft.NhwcConv", "FF|F", translate_last_convolution,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES},
    {"com.microsoft.NhwcMaxPool", "N", translate_last_maximum, .attributes = POOL_ATTRIBUTES},
    {"com.microsoft.QLinearConv", "ifiififi|i", translate_linear_convolution,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES " channels_last:b"},
    {"com.microsoft.nchwc.AveragePool", "F", translate_blocked_pool,
     .attributes = POOL_ATTRIBUTES " count_include_pad:i"},
    {"com.microsoft.nchwc.Conv", "FF|FF", translate_blocked_convolution,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES " activation:s activation_params:F"},
    {"com.microsoft.nchwc.GlobalAveragePool", "F", translate_blocked_pool},
    {"com.microsoft.nchwc.GlobalMaxPool", "F", translate_blocked_pool},
    {"com.microsoft.nchwc.MaxPool", "F", translate_blocked_pool,
     .attributes = POOL_ATTRIBUTES " storage_order:b"},
    {"com.microsoft.nchwc.ReorderInput", "F", translate_reorder_input,
     .attributes = "channels_last:b"},
    {"com.microsoft.nchwc.ReorderOutput", "F", translate_reorder_output,
     .attributes = "channels:i channels_last:b"},
    {"com.microsoft.nchwc.Upsample", "F", translate_blocked_upsample,
     .attributes = "coordinate_transformation_mode:s mode:s scales:I"},
    {0},
};
