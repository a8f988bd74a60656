#include "compiler/import/onnx/pooling.h"

#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"
#include "compiler/import/onnx/window.h"

typedef struct {
    Shape input, domain, steps;
    Window *stated;        // with the padding that the model asks for
    Window *windows;       // with what the last windows reach into as well
    const Expr **position; // in the padded input
} Pool;

// With ceil_mode, a last window that hangs over the end counts, unless it starts in the padding.
static const Expr *window_places(const Call *call, const Window *window, const Expr *size) {
    ExprPool *pool = call->pool;
    const Expr *low = ADD(size, window->padding.low);
    const Expr *padded = ADD(low, window->padding.high);
    if (!call_integer(call, "ceil_mode", 0)) {
        return build_window_count(call->builder, window, padded);
    }
    int64_t stride = window->stride->value;
    const Expr *count =
        build_window_count(call->builder, window, expr_plus(pool, padded, stride - 1));
    const Expr *last_start = expr_times(pool, expr_plus(pool, count, -1), stride);
    return MAXIMUM(SELECT(LESS(last_start, low), count, expr_plus(pool, count, -1)), SIZE(0));
}

static Pool pool_of(const Call *call, const Tensor *tensor) {
    ExprPool *pool = call->pool;
    Shape shape = tensor->shape;
    call_require(call, shape.rank >= 3, "the input must have at least rank 3");
    Shape spatial = shape_part(shape, 2, shape.rank);
    Pool result = {shape, shape_of(call->graph, shape.rank, shape.dims), spatial};
    if (call_attribute(call, "kernel_shape")) {
        result.steps =
            build_shape(call->builder, call_integers(call, "kernel_shape", spatial.rank, 1, 0));
    }
    result.stated = window_over(call, result.steps, spatial);
    result.windows = arena_copy(call->arena, result.stated, (size_t)spatial.rank * sizeof(Window));
    for (int i = 0; i < spatial.rank; i++) {
        Window *window = &result.windows[i];
        result.domain.dims[2 + i] = window_places(call, window, spatial.dims[i]);
        if (call_integer(call, "ceil_mode", 0)) {
            window->padding.high = ADD(window->padding.high, expr_plus(pool, window->stride, -1));
        }
    }
    result.position = build_indices(call->builder, result.domain);
    const Expr **steps = build_steps(call->builder, result.steps);
    for (int i = 0; i < spatial.rank; i++) {
        result.position[2 + i] = build_window_position(call->builder, &result.windows[i],
                                                       result.position[2 + i], steps[i]);
    }
    return result;
}

static const Expr *window_item(const Call *call, const Pool *windows, Tensor *tensor, Op op) {
    const Expr *identity = reduction_identity(call->pool, op, tensor->type);
    Tensor *padded = window_pad(call, tensor, windows->windows, identity);
    return expr_widened(call->pool, build_read(call->builder, padded, windows->position));
}

static Tensor *fold_windows(const Call *call, const Pool *windows, Op op, const Expr *item) {
    return graph_reduce(call->graph, windows->domain, windows->steps, op,
                        reduction_identity(call->pool, op, item->type), item);
}

// How many of a window's elements along one axis an average is over.
static const Expr *counted_elements(const Call *call, const Pool *windows, int axis) {
    ExprPool *pool = call->pool;
    const Window *window = &windows->stated[axis];
    Padding pad = window->padding;
    bool with_padding = call_integer(call, "count_include_pad", 0);
    if (!call_integer(call, "ceil_mode", 0) &&
        (with_padding || (expr_is(pad.low, 0) && expr_is(pad.high, 0)))) {
        return window->size;
    }
    const Expr *start =
        MULTIPLY(build_indices(call->builder, windows->domain)[2 + axis], window->stride);
    const Expr *end =
        ADD(ADD(windows->input.dims[2 + axis], pad.low), with_padding ? pad.high : SIZE(0));
    const Expr *before = MAXIMUM(SUBTRACT(with_padding ? SIZE(0) : pad.low, start), SIZE(0));
    int64_t dilation = window->dilation->value;
    return SUBTRACT(MINIMUM(expr_ceil_divide(pool, SUBTRACT(end, start), dilation), window->size),
                    expr_ceil_divide(pool, before, dilation));
}

Tensor *pooling_average(const Call *call, Tensor *tensor) {
    ExprPool *pool = call->pool;
    Pool windows = pool_of(call, tensor);
    const Expr *sum = own_element(
        call, fold_windows(call, &windows, OP_ADD, window_item(call, &windows, tensor, OP_ADD)));
    const Expr *count = CONSTANT(sum, 1);
    for (int i = 0; i < windows.steps.rank; i++) {
        count = MULTIPLY(count, CONVERT(sum->type, counted_elements(call, &windows, i)));
    }
    return graph_map(call->graph, windows.domain, DIVIDE(sum, count));
}

static void translate_average(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    call_return(call, build_convert(call->builder, pooling_average(call, tensor), tensor->type));
}

// Where each maximum lies in the whole input: the first, if there are several.
static Tensor *find_maxima(const Call *call, const Pool *windows, const Expr *item, Tensor *most) {
    ExprPool *pool = call->pool;
    Shape steps = windows->steps;
    const Expr *found = OR(EQUAL(item, own_element(call, most)), NOT_EQUAL(item, item));
    for (int i = 0; i < steps.rank; i++) {
        const Expr *place = SUBTRACT(windows->position[2 + i], windows->windows[i].padding.low);
        found = AND(found, expr_within(pool, place, windows->input.dims[2 + i]));
    }
    const Expr *number =
        CONVERT(ELEMENT_I32, shape_address(pool, steps, build_steps(call->builder, steps)));
    Tensor *first =
        fold_windows(call, windows, OP_MINIMUM, SELECT(found, number, CONSTANT(number, INT32_MAX)));
    Bindings chosen = {
        .steps = shape_position(pool, steps, CONVERT(ELEMENT_INDEX, own_element(call, first)))};
    bool by_columns = call_integer(call, "storage_order", 0);
    const Expr *address = CONVERT(
        ELEMENT_I64, shape_address(pool, shape_part(windows->input, 0, 2), windows->position));
    for (int turn = 0; turn < steps.rank; turn++) {
        int i = by_columns ? steps.rank - 1 - turn : turn;
        const Expr *place = SUBTRACT(expr_substitute(pool, windows->position[2 + i], chosen),
                                     windows->windows[i].padding.low);
        address = ADD(MULTIPLY(address, CONVERT(ELEMENT_I64, windows->input.dims[2 + i])),
                      CONVERT(ELEMENT_I64, place));
    }
    return graph_map(call->graph, windows->domain, address);
}

static void translate_maximum(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Pool windows = pool_of(call, tensor);
    const Expr *item = window_item(call, &windows, tensor, OP_MAXIMUM);
    Tensor *most = fold_windows(call, &windows, OP_MAXIMUM, item);
    call_return(call, build_convert(call->builder, most, tensor->type));
    if (call_wants(call, 1)) {
        call_return(call, find_maxima(call, &windows, item, most));
    }
}

static void translate_norm(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    double order = (double)call_positive(call, "p", 2);
    Pool windows = pool_of(call, tensor);
    const Expr *item = window_item(call, &windows, tensor, OP_ADD);
    item = order == 2 ? MULTIPLY(item, item) : WITH(POWER, ABS(item), order);
    const Expr *sum = own_element(call, fold_windows(call, &windows, OP_ADD, item));
    call_return_map(
        call, windows.domain,
        CONVERT(tensor->type, order == 2 ? UNARY(SQRT, sum) : WITH(POWER, sum, 1 / order)));
}

// The indices are into the result, whatever shape that is given, as MaxPool made them.
static void translate_unpool(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Tensor *values = call_ranked(call, 0, 3, MAX_RANK);
    Shape shape = shape_of(call->graph, values->shape.rank, values->shape.dims);
    const Window *windows = window_attributes(
        call, build_shape(builder, call_integers(call, "kernel_shape", shape.rank - 2, 1, 0)));
    ExprList given = call_sizes(call, 2);
    call_require(call, !given.count || given.count == shape.rank,
                 "output_shape has %d entries, but the input has rank %d", given.count, shape.rank);
    for (int i = 2; i < shape.rank; i++) {
        const Window *window = &windows[i - 2];
        const Expr *full =
            ADD(MULTIPLY(expr_plus(pool, shape.dims[i], -1), window->stride), window->size);
        shape.dims[i] = build_valid_size(
            builder, given.count ? given.items[i]
                                 : SUBTRACT(full, ADD(window->padding.low, window->padding.high)));
    }
    Shape line = SHAPE(call, shape_count(pool, values->shape));
    Tensor *zeros = build_zeros(builder, values->type, SHAPE(call, shape_count(pool, shape)));
    Tensor *indices = build_reshape(builder, call_tensor(call, 1), line);
    indexing_check(call, line, own_element(call, indices), zeros->shape.dims[0], false);
    TensorList updates = tensors_of(builder, build_reshape(builder, values, line));
    const Expr *item = expr_leaf(pool, OP_ITEM, values->type, 0);
    SliceMap map = {
        .collapsed_axes = INTEGER_LIST(0), .start_axes = INTEGER_LIST(0), .vector_axis = 1};
    TensorList placed = build_scatter(builder, tensors_of(builder, zeros), indices, updates, &map,
                                      (Combiner){&item, 1}, false);
    call_return(call, build_reshape(builder, placed.items[0], shape));
}

const Operator ONNX_POOLING_OPS[] = {
    {"AveragePool", "F", translate_average,
     .attributes = "auto_pad:s ceil_mode:b10- count_include_pad:i7- dilations:I19- kernel_shape:I! "
                   "pads:I strides:I"},
    {"GlobalAveragePool", "F", translate_average},
    {"GlobalLpPool", "F", translate_norm, .since = 2, .attributes = "p:i"},
    {"GlobalMaxPool", "F", translate_maximum},
    {"LpPool", "F", translate_norm, .since = 2,
     .attributes = "auto_pad:s ceil_mode:b18- dilations:I18- kernel_shape:I! p:i pads:I strides:I"},
    {"MaxPool", "N", translate_maximum,
     .attributes = "auto_pad:s ceil_mode:b10- dilations:I10- kernel_shape:I! pads:I "
                   "storage_order:b8- strides:I"},
    {"MaxUnpool", "Ni|i", translate_unpool, .attributes = "kernel_shape:I! pads:I strides:I"},
    {0},
};
