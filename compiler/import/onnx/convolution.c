// Convolutions, forward and transposed, and Col2Im.
#include <string.h>

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/activation.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/product.h"
#include "compiler/import/onnx/slice.h"
#include "compiler/import/onnx/window.h"

// A kernel with more spatial axes would have too many loops.
enum { MAX_SPATIAL = 6 };

static Shape spatial_of(const Tensor *tensor) {
    return shape_part(tensor->shape, 2, tensor->shape.rank);
}

static Tensor *convolve(const Call *call, Tensor *input, Tensor *kernel, Window *windows,
                        int64_t groups, const Expr *padding, ElementType type) {
    int count = input->shape.rank - 2;
    input = window_pad(call, input, windows, padding);
    Window *unpadded = arena_copy(call->arena, windows, (size_t)count * sizeof *windows);
    for (int i = 0; i < count; i++) {
        unpadded[i].padding = build_unit_window(call->builder).padding;
    }
    Layout layout = {0, 1, integers_range(call->arena, 2, input->shape.rank)};
    Convolution convolution = {
        layout, layout, layout, unpadded, integers_repeat(call->arena, count, 0), groups, 1};
    return build_convolution(call->builder, (Array){input}, (Array){kernel}, &convolution, type)
        .real;
}

static void check_kernel(const Call *call, const Tensor *input, const Tensor *kernel) {
    int rank = input->shape.rank;
    call_require(call, rank >= 3 && rank <= 2 + MAX_SPATIAL && kernel->shape.rank == rank,
                 "the input has rank %d and the weights rank %d, but both must have the same rank, "
                 "from 3 to %d",
                 rank, kernel->shape.rank, 2 + MAX_SPATIAL);
    window_check_kernel(call, spatial_of(kernel));
}

static void check_result(const Call *call, Shape input, Shape result) {
    ExprPool *pool = call->pool;
    for (int i = 0; i < result.rank; i++) {
        build_check(call->builder, LESS(SIZE(0), result.dims[i]),
                    "a spatial axis of size {0} is too short for the kernel and the pads: the "
                    "output would be empty",
                    (ExprList){&input.dims[i], 1});
    }
}

static Tensor *convolve_by_attributes(const Call *call, Tensor *input, Tensor *kernel,
                                      const Expr *padding, ElementType type) {
    check_kernel(call, input, kernel);
    Window *windows = window_over(call, spatial_of(kernel), spatial_of(input));
    Tensor *sums =
        convolve(call, input, kernel, windows, call_positive(call, "group", 1), padding, type);
    check_result(call, spatial_of(input), spatial_of(sums));
    return sums;
}

Product product_of_windows(int rank) {
    return (Product){convolve_by_attributes, 0, rank > 2 ? rank - 2 : 0};
}

// Input 2, if it is there.
static Tensor *add_bias(const Call *call, Tensor *sums) {
    ExprPool *pool = call->pool;
    Tensor *bias = call_tensor(call, 2);
    if (!bias) {
        return sums;
    }
    const Expr *element = broadcast_read_along(call, bias, sums->shape, 1);
    return graph_map(call->graph, sums->shape, ADD(own_element(call, sums), element));
}

static Tensor *fused_activation(const Call *call, Tensor *tensor, const char *name) {
    ExprPool *pool = call->pool;
    const Onnx__Attribute *given = call_attribute(call, "activation_params");
    double alpha = given && given->n_reals > 0 ? given->reals[0] : 0;
    double beta = given && given->n_reals > 1 ? given->reals[1] : 0;
    const Activation *activation = activation_find(name);
    if (!activation && strcmp(name, "Clip") != 0) {
        call_unsupported(call, "activation %s", onnx_printable(call->arena, name));
    }
    int count = activation ? activation->parameter_count : 2;
    call_require(call, (given ? given->n_reals : 0) >= (size_t)count,
                 "the attribute activation_params must have %d entries", count);
    const Expr *x = own_element(call, tensor);
    return graph_map(call->graph, tensor->shape,
                     activation ? activation->apply(pool, x, alpha, beta)
                                : WITH(MINIMUM, WITH(MAXIMUM, x, alpha), beta));
}

static void translate_convolution(Call *call) {
    Tensor *input = call_tensor(call, 0);
    Product product = product_of_windows(input->shape.rank);
    Tensor *result =
        add_bias(call, product_of_values(call, &product, call_value(call, 0), call_value(call, 1)));
    result = broadcast_apply(call, OP_ADD, result, call_tensor(call, 3));
    const char *activation = call_text(call, "activation", NULL);
    result = activation ? fused_activation(call, result, activation) : result;
    call_return_like_input(call, result);
}

// Sets the padding that is cut from the ends of a transposed convolution, and returns what is left.
static Shape transposed_sizes(const Call *call, Shape spatial, Window *windows) {
    ExprPool *pool = call->pool;
    Integers extra = call_integers(call, "output_padding", spatial.rank, 0, 0);
    Integers wanted = call_constants(call, -1, "output_shape");
    call_require(call, !wanted.count || wanted.count >= spatial.rank,
                 "the attribute output_shape has %d entries, but the input has %d spatial axes",
                 wanted.count, spatial.rank);
    AutoPad mode = window_auto_pad(call);
    Shape sizes = shape_of(call->graph, spatial.rank, spatial.dims);
    for (int i = 0; i < spatial.rank; i++) {
        Padding *pad = &windows[i].padding;
        const Expr *full = ADD(MULTIPLY(expr_plus(pool, spatial.dims[i], -1), windows[i].stride),
                               expr_plus(pool, window_extent(call, &windows[i]), extra.items[i]));
        const Expr *size = SUBTRACT(full, ADD(pad->low, pad->high));
        if (wanted.count || mode == AUTO_PAD_SAME_UPPER || mode == AUTO_PAD_SAME_LOWER) {
            size = wanted.count ? SIZE(wanted.items[wanted.count - spatial.rank + i])
                                : MULTIPLY(spatial.dims[i], windows[i].stride);
            const Expr *total = MAXIMUM(SUBTRACT(full, size), SIZE(0));
            pad->low = DIVIDE(expr_plus(pool, total, mode != AUTO_PAD_SAME_UPPER), SIZE(2));
        }
        sizes.dims[i] = build_valid_size(call->builder, size);
    }
    return sizes;
}

// From [inputs, outputs of a group, ...] to the [outputs, inputs of a group, ...] of a convolution.
static Tensor *kernel_by_outputs(const Call *call, Tensor *kernel, int64_t groups) {
    ExprPool *pool = call->pool;
    const Expr *inputs = DIVIDE(kernel->shape.dims[0], SIZE(groups));
    const Expr *outputs = kernel->shape.dims[1];
    Shape domain = shape_join(call, SHAPE(call, expr_times(pool, outputs, groups), inputs),
                              spatial_of(kernel));
    const Expr **position = build_indices(call->builder, domain);
    const Expr *output = position[0];
    position[0] = ADD(MULTIPLY(DIVIDE(output, outputs), inputs), position[1]);
    position[1] = expr_remainder(pool, output, outputs);
    return build_view(call->builder, kernel, domain, position);
}

// A convolution of the input, spread by the strides, with the kernel read backwards.
static void translate_transposed(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *input = call_tensor(call, 0);
    Tensor *kernel = call_tensor(call, 1);
    check_kernel(call, input, kernel);
    int64_t groups = call_positive(call, "group", 1);
    Window *windows = window_attributes(call, spatial_of(kernel));
    Shape sizes = transposed_sizes(call, spatial_of(input), windows);
    check_result(call, spatial_of(input), sizes);
    for (int i = 0; i < sizes.rank; i++) {
        Window *window = &windows[i];
        const Expr *overhang = expr_plus(pool, window_extent(call, window), -1);
        const Expr *spread =
            build_spread_size(call->builder, input->shape.dims[2 + i], window->stride);
        const Expr *cut = window->padding.low;
        window->padding = (Padding){SUBTRACT(overhang, cut),
                                    SUBTRACT(ADD(sizes.dims[i], cut), spread), window->stride};
        window->stride = SIZE(1);
    }
    Layout layout = {0, 1, integers_range(call->arena, 2, input->shape.rank)};
    Convolution convolution = {
        layout, layout, layout, windows, integers_repeat(call->arena, sizes.rank, true), groups, 1};
    build_matching_size(call->builder, input->shape.dims[1], kernel->shape.dims[0],
                        "the input has {0} channels, but the convolution's weights expect {1}");
    Array sums = build_convolution(call->builder, (Array){input},
                                   (Array){kernel_by_outputs(call, kernel, groups)}, &convolution,
                                   element_widened(input->type));
    call_return_like_input(call, add_bias(call, sums.real));
}

// ONNX Runtime's own has more forms, for its GPUs and for speculative decoding.
static const char *const OTHER_FORMS[] = {
    "channels_last", "input_channel_offset",  "input_channels", "state_channels_last",
    "state_length",  "state_update_capacity", "state_window",   NULL};

static void translate_causal_convolution(Call *call) {
    ExprPool *pool = call->pool;
    call_refuse_flags(call, OTHER_FORMS);
    call_support_only(call, "ndim", 1);
    Tensor *input = call_ranked(call, 0, 3, 3);
    Tensor *kernel = call_ranked(call, 1, 3, 3);
    Window window = build_unit_window(call->builder);
    window.size = kernel->shape.dims[2];
    window.dilation = SIZE(call_positive(call, "dilation", 1));
    const Expr *channels = kernel->shape.dims[0];
    call_require(call, expr_is_constant(channels) && channels->value > 0,
                 "the number of channels must be static, and not 0");
    const Expr *history = MAXIMUM(expr_plus(pool, window_extent(call, &window), -1), SIZE(0));
    Shape state = build_shape_with(call->builder, input->shape, 2, history);
    Tensor *past = call_ranked(call, 3, 3, 3);
    past = past ? build_conform(call->builder, past, state)
                : build_zeros(call->builder, input->type, state);
    Tensor *whole = build_concatenate(call->builder, TENSORS(past, input), 2);
    Tensor *result =
        add_bias(call, convolve(call, whole, kernel, &window, channels->value,
                                expr_constant(pool, input->type, 0), element_widened(input->type)));
    if (call_choice(call, "activation", "none|silu|swish")) {
        result = graph_map(call->graph, result->shape,
                           activation_find("Swish")->apply(pool, own_element(call, result), 1, 0));
    }
    call_return_like_input(call, result);
    call_return(call, slice_along(call, whole, 2, input->shape.dims[2], history));
}

// Each element of the image sums the blocks' elements that land on it.
static void translate_col2im(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *columns = call_ranked(call, 0, 3, 3);
    ExprList image = call_sizes(call, 1);
    ExprList sizes = call_sizes(call, 2);
    call_require(call, image.count == sizes.count && image.count <= MAX_SPATIAL,
                 "image_shape has %d entries and block_shape %d, but both must have the same "
                 "number, at most %d",
                 image.count, sizes.count, MAX_SPATIAL);
    Shape block = {sizes.count, sizes.items};
    for (int i = 0; i < block.rank; i++) {
        image.items[i] = build_valid_size(call->builder, image.items[i]);
        block.dims[i] = build_valid_size(call->builder, block.dims[i]);
    }
    const Window *windows = window_attributes(call, block);
    const Expr *area = shape_count(pool, block);
    Shape domain =
        shape_join(call, SHAPE(call, columns->shape.dims[0], DIVIDE(columns->shape.dims[1], area)),
                   (Shape){image.count, image.items});
    const Expr **at = build_indices(call->builder, domain);
    const Expr **steps = build_steps(call->builder, block);
    Shape places = shape_of(call->graph, block.rank, block.dims);
    const Expr *place[MAX_SPATIAL];
    const Expr *lands = expr_boolean(pool, true);
    for (int i = 0; i < block.rank; i++) {
        const Window *window = &windows[i];
        places.dims[i] =
            build_window_count(call->builder, window,
                               ADD(image.items[i], ADD(window->padding.low, window->padding.high)));
        const Expr *start =
            SUBTRACT(ADD(at[2 + i], window->padding.low), MULTIPLY(steps[i], window->dilation));
        place[i] = DIVIDE(start, window->stride);
        lands = AND(lands, AND(expr_within(pool, place[i], places.dims[i]),
                               EQUAL(expr_remainder(pool, start, window->stride), SIZE(0))));
    }
    build_equal_size(call->builder, columns->shape.dims[1], MULTIPLY(domain.dims[1], area));
    build_equal_size(call->builder, columns->shape.dims[2], shape_count(pool, places));
    const Expr *item =
        READ(call, columns, at[0], ADD(MULTIPLY(at[1], area), shape_address(pool, block, steps)),
             shape_address(pool, places, place));
    call_return(call, build_sum(call->builder, domain, block,
                                (Number){SELECT(lands, item, CONSTANT(item, 0))})
                          .real);
}

const Operator ONNX_CONVOLUTION_OPS[] = {
    {"CausalConvWithState", "FF|FF", translate_causal_convolution,
     .attributes = "activation:s dilation:i29-"},
    {"Col2Im", "Nii", translate_col2im, .attributes = "dilations:I pads:I strides:I"},
    {"Conv", "FF|F", translate_convolution, .attributes = ONNX_CONVOLUTION_ATTRIBUTES},
    {"ConvTranspose", "FF|F", translate_transposed,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES " output_padding:I output_shape:I"},
    {"com.microsoft.CausalConvWithState", "FF|FF", translate_causal_convolution,
     .attributes =
         "activation:s channels_last:b dilation:i input_channel_offset:i input_channels:i "
         "ndim:i state_channels_last:i state_length:i state_update_capacity:i state_window:i"},
    {"com.microsoft.FusedConv", "FF|FF", translate_convolution,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES " activation:s activation_params:F"},
    {0},
};
