#include "compiler/import/onnx/normalization.h"

#include <assert.h>

#include "compiler/import/decompose/special.h"
#include "compiler/import/decompose/window.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/indexing.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/quantization.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"

typedef struct {
    Tensor *mean; // NULL where rows are not centred
    Tensor *variance, *inverse_deviation;
    Tensor *normal;
} Statistics;

static Statistics standardize(const Call *call, Tensor *tensor, Integers axes, bool centered,
                              double epsilon) {
    ExprPool *pool = call->pool;
    Rows rows = rows_along(call, tensor->shape, axes);
    Statistics found = {0};
    const Expr *item = rows_item(call, &rows, tensor);
    const Expr *own = WIDEN(own_element(call, tensor));
    if (centered) {
        found.mean = rows_mean(call, &rows, item);
        item = SUBTRACT(item, rows_read(call, &rows, found.mean));
        own = SUBTRACT(own, rows_read(call, &rows, found.mean));
    }
    found.variance = rows_mean(call, &rows, MULTIPLY(item, item));
    found.inverse_deviation =
        graph_map(call->graph, rows.rows,
                  UNARY(RSQRT, PLUS(rows_read(call, &rows, found.variance), epsilon)));
    found.normal = graph_map(call->graph, rows.whole,
                             MULTIPLY(own, rows_read(call, &rows, found.inverse_deviation)));
    return found;
}

static Tensor *scale_and_shift(const Call *call, Tensor *normal, Tensor *scale, Tensor *shift) {
    Tensor *scaled = broadcast_apply(call, OP_MULTIPLY, normal, scale);
    return build_convert(call->builder, broadcast_apply(call, OP_ADD, scaled, shift), scale->type);
}

Tensor *normalization_rms(const Call *call, Tensor *tensor, Tensor *gains, double epsilon) {
    Integers last = call_axes_from(call, -1, tensor->shape.rank);
    return scale_and_shift(call, standardize(call, tensor, last, false, epsilon).normal, gains,
                           NULL);
}

// Each run of as many elements as there are gains has a norm of its own.
static void translate_gated_normalization(Call *call) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    Shape shape = call_ranked(call, 0, 1, MAX_RANK - 1)->shape;
    Tensor *gains = call_ranked(call, 1, 1, 1);
    int last = shape.rank - 1;
    Shape runs =
        build_shape_with(builder, shape, last, DIVIDE(shape.dims[last], gains->shape.dims[0]));
    Tensor *normal =
        build_reshape(builder, call_tensor(call, 0), shape_join(call, runs, gains->shape));
    normal = normalization_rms(call, normal, gains, call_real(call, "epsilon", 1e-5));
    const Expr *x = WIDEN(own_element(call, build_reshape(builder, normal, shape)));
    const Expr *gate =
        WIDEN(own_element(call, build_conform(builder, call_tensor(call, 2), shape)));
    x = MULTIPLY(x, special_logistic(pool, gate));
    bool is_sigmoid = call_choice(call, "activation", "silu|swish|sigmoid") == 2;
    call_return_map(call, shape, CONVERT(gains->type, is_sigmoid ? x : MULTIPLY(x, gate)));
}

// The variant says whether rows are centred.
static void translate_layer_normalization(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Integers axes = call_axes_from(call, call_integer(call, "axis", -1), tensor->shape.rank);
    Statistics found =
        standardize(call, tensor, axes, call->variant, call_real(call, "epsilon", 1e-5));
    call_return(call,
                scale_and_shift(call, found.normal, call_tensor(call, 1), call_tensor(call, 2)));
    ElementType stash = call_element(call, "stash_type", ELEMENT_F32);
    if (found.mean) {
        call_return(call, build_convert(call->builder, found.mean, stash));
    }
    call_return(call, build_convert(call->builder, found.inverse_deviation, stash));
}

// The variant says whether rows are centred, and then there is an input for the shift.
static void translate_skip_normalization(Call *call) {
    Tensor *sum =
        broadcast_apply(call, OP_ADD, call_ranked(call, 0, 1, MAX_RANK), call_tensor(call, 1));
    sum = broadcast_apply(call, OP_ADD, sum, call_tensor(call, call->variant ? 4 : 3));
    Statistics found = standardize(call, sum, call_axes_from(call, -1, sum->shape.rank),
                                   call->variant, call_real(call, "epsilon", 1e-12));
    call_return(call, scale_and_shift(call, found.normal, call_tensor(call, 2),
                                      call->variant ? call_tensor(call, 3) : NULL));
    call_return(call, found.mean ? found.mean
                                 : build_zeros(call->builder, ELEMENT_F32, found.variance->shape));
    call_return(call, found.inverse_deviation);
    call_return(call, sum);
}

static void translate_embed_normalization(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *words = call_ranked(call, 0, 2, 2);
    assert(words);
    call_required(call, 2);
    Tensor *places = call_ranked(call, 8, 1, 2);
    if (!places) {
        Shape line = shape_part(words->shape, 1, 2);
        places = graph_map(call->graph, line,
                           CONVERT(ELEMENT_I32, build_indices(call->builder, line)[0]));
    }
    Tensor *indices[] = {words, places, call_tensor(call, 1)};
    Tensor *sum = NULL;
    for (int i = 0; i < 3; i++) {
        if (indices[i] && call_ranked(call, 2 + i, 2, 2)) {
            indexing_check(call, indices[i]->shape, own_element(call, indices[i]),
                           call_tensor(call, 2 + i)->shape.dims[0], false);
            Tensor *rows = indexing_take(call, call_value(call, 2 + i), indices[i], 0);
            sum = sum ? broadcast_apply(call, OP_ADD, sum, rows) : rows;
        }
    }
    assert(sum);
    Statistics found =
        standardize(call, sum, INTEGER_LIST(2), true, call_real(call, "epsilon", 1e-12));
    call_return(call,
                scale_and_shift(call, found.normal, call_required(call, 5), call_tensor(call, 6)));
    Rows rows = rows_along(call, words->shape, INTEGER_LIST(1));
    Tensor *mask = call_tensor(call, 7);
    const Expr *kept = mask ? IS(broadcast_read_at(call, mask, rows.whole, rows.inside), 1)
                            : expr_boolean(pool, false);
    call_return(call, shape_take(call, rows_fold(call, &rows, OP_ADD, CONVERT(ELEMENT_I32, kept)),
                                 1, SIZE(0)));
    call_return(call, sum);
}

// Its tables, its scale and its shift are inputs 2 to 6, and each has a scale and a zero point.
static void translate_quantized_embedding(Call *call) {
    enum { FIRST = 2, COUNT = 5, SCALES = 8, ZEROS = SCALES + COUNT };
    for (int i = 0; i < COUNT; i++) {
        if (call_value(call, FIRST + i)) {
            call->inputs.items[FIRST + i] =
                quantization_input(call, FIRST + i, SCALES + i, ZEROS + i, 0);
        }
    }
    call->inputs.count = call->inputs.count < SCALES ? call->inputs.count : SCALES;
    translate_embed_normalization(call);
}

// Inputs 1 and 2 are the scale and the shift of each channel.
static Tensor *scale_channels(const Call *call, Tensor *normal, int axis) {
    ExprPool *pool = call->pool;
    const Expr *x = own_element(call, normal);
    const Expr *scale = broadcast_read_along(call, call_tensor(call, 1), normal->shape, axis);
    const Expr *shift = broadcast_read_along(call, call_tensor(call, 2), normal->shape, axis);
    return graph_map(call->graph, normal->shape,
                     ADD(MULTIPLY(x, CONVERT(x->type, scale)), CONVERT(x->type, shift)));
}

static void translate_instance_normalization(Call *call) {
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK);
    Statistics found = standardize(call, tensor, integers_range(call->arena, 2, tensor->shape.rank),
                                   true, call_real(call, "epsilon", 1e-5));
    call_return_like_input(call, scale_channels(call, found.normal, 1));
}

static Tensor *normalize_groups(const Call *call, Tensor *tensor, int64_t groups,
                                bool scales_groups) {
    ExprPool *pool = call->pool;
    Shape shape = tensor->shape;

    Shape grouped = shape_join(
        call, SHAPE(call, shape.dims[0], SIZE(groups), DIVIDE(shape.dims[1], SIZE(groups))),
        shape_part(shape, 2, shape.rank));
    Tensor *normal = standardize(call, build_reshape(call->builder, tensor, grouped),
                                 integers_range(call->arena, 2, grouped.rank), true,
                                 call_real(call, "epsilon", 1e-5))
                         .normal;
    normal = build_reshape(call->builder, scales_groups ? scale_channels(call, normal, 1) : normal,
                           shape);
    return scales_groups ? normal : scale_channels(call, normal, 1);
}

// Before opset 21, the scale and the shift are those of each group.
static void translate_group_normalization(Call *call) {
    call_return_like_input(call, normalize_groups(call, call_ranked(call, 0, 2, MAX_RANK),
                                                  call_positive(call, "num_groups", 0),
                                                  call->opset < 21));
}

static Tensor *over_pixels(const Call *call, Tensor *tensor) {
    int rank = tensor->shape.rank;
    return shape_unsqueeze(call, shape_unsqueeze(call, tensor, rank), rank);
}

// SkipGroupNorm first adds inputs 3 and 4.
static void translate_fused_group_normalization(Call *call) {
    ExprPool *pool = call->pool;
    int channels = call_integer(call, "channels_last", 1) ? 3 : 1;
    Tensor *tensor = shape_move_axis(call, call_ranked(call, 0, 4, 4), channels, 1);
    Tensor *skip = call_ranked(call, 3, 2, 4);
    if (skip) {
        call_require(call, skip->shape.rank != 3, "input 3 must have rank 2 or 4");
        skip = skip->shape.rank == 4 ? shape_move_axis(call, skip, channels, 1)
                                     : over_pixels(call, skip);
        tensor = broadcast_apply(call, OP_ADD, tensor, skip);
    }
    Tensor *bias = call_ranked(call, 4, 1, 1);
    Tensor *sum = broadcast_apply(call, OP_ADD, tensor, bias ? over_pixels(call, bias) : NULL);
    tensor = normalize_groups(call, sum, call_positive(call, "groups", 0), false);
    if (call_integer(call, "activation", 0)) {
        const Expr *x = own_element(call, tensor);
        tensor = graph_map(call->graph, tensor->shape, MULTIPLY(x, special_logistic(pool, x)));
    }
    call_return_like_input(call, shape_move_axis(call, tensor, 1, channels));
    call_return_like_input(call, shape_move_axis(call, sum, 1, channels));
}

static void return_running_mean(Call *call, Tensor *old, Tensor *current) {
    ExprPool *pool = call->pool;
    double momentum = call_real(call, "momentum", 0.9);
    Shape channels = shape_part(current->shape, 1, 2);
    const Expr *before = broadcast_read_along(call, old, channels, 0);
    const Expr *now =
        CONVERT(before->type, own_element(call, build_reshape(call->builder, current, channels)));
    call_return_map(call, channels,
                    CONVERT(old->type, ADD(TIMES(before, momentum), TIMES(now, 1 - momentum))));
}

static void translate_batch_normalization(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK);
    double epsilon = call_real(call, "epsilon", 1e-5);
    call_support_only(call, "spatial", 1);
    if (!call_integer(call, "is_test", 1)) {
        call_unsupported(call, "attribute is_test=0: export the model in inference mode");
    }
    if (call_integer(call, "training_mode", 0)) {
        Integers axes = integers_range(call->arena, 1, tensor->shape.rank);
        axes.items[0] = 0;
        Statistics found = standardize(call, tensor, axes, true, epsilon);
        call_return_like_input(call, scale_channels(call, found.normal, 1));
        return_running_mean(call, call_tensor(call, 3), found.mean);
        return_running_mean(call, call_tensor(call, 4), found.variance);
        return;
    }
    const Expr *x = WIDEN(own_element(call, tensor));
    Shape channels = shape_part(tensor->shape, 1, 2);
    const Expr *of[4]; // scale, shift, mean, variance
    for (int i = 0; i < 4; i++) {
        of[i] = CONVERT(x->type, broadcast_read_along(call, call_tensor(call, i + 1), channels, 0));
    }
    Tensor *factor =
        graph_map(call->graph, channels, DIVIDE(of[0], UNARY(SQRT, PLUS(of[3], epsilon))));
    Tensor *shift = graph_map(call->graph, channels,
                              SUBTRACT(of[1], MULTIPLY(of[2], own_element(call, factor))));
    const Expr *channel = build_indices(call->builder, tensor->shape)[1];
    const Expr *result = ADD(MULTIPLY(x, READ(call, factor, channel)), READ(call, shift, channel));
    call_return_map(call, tensor->shape, CONVERT(tensor->type, result));
}

static void translate_mean_variance(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    call_support_only(call, "across_channels", 0);
    call_support_only(call, "normalize_variance", 1);
    Integers axes = call_axes(call,
                              call_attribute(call, "axes") ? call_constants(call, -1, "axes")
                                                           : INTEGER_LIST(0, 2, 3),
                              tensor->shape.rank);
    Statistics found = standardize(call, tensor, axes, true, 0);
    Rows rows = rows_along(call, tensor->shape, axes);
    const Expr *deviation = UNARY(SQRT, rows_read(call, &rows, found.variance));
    const Expr *centered =
        SUBTRACT(WIDEN(own_element(call, tensor)), rows_read(call, &rows, found.mean));
    call_return_map(
        call, tensor->shape,
        CONVERT(tensor->type, DIVIDE(centered, PLUS(deviation, call_real(call, "epsilon", 1e-9)))));
}

static void translate_lp_normalization(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    int64_t order = call_within(call, "p", 2, 1, 2);
    int axis = call_axis(call, call_integer(call, "axis", -1), tensor->shape.rank);
    Rows rows = rows_along(call, tensor->shape, INTEGER_LIST(axis));
    const Expr *item = rows_item(call, &rows, tensor);
    const Expr *norm = rows_read(
        call, &rows, rows_fold(call, &rows, OP_ADD, order == 1 ? ABS(item) : MULTIPLY(item, item)));
    norm = rows_read(call, &rows,
                     graph_map(call->graph, rows.rows, order == 1 ? norm : UNARY(SQRT, norm)));
    const Expr *share = SELECT(IS(norm, 0), norm, DIVIDE(WIDEN(own_element(call, tensor)), norm));
    call_return_map(call, tensor->shape, CONVERT(tensor->type, share));
}

static void translate_local_response(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_ranked(call, 0, 2, MAX_RANK);
    int64_t size = call_positive(call, "size", 0);
    Window windows[MAX_RANK];
    for (int i = 0; i < tensor->shape.rank; i++) {
        windows[i] = build_unit_window(call->builder);
    }
    windows[1].size = SIZE(size);
    windows[1].padding = (Padding){SIZE((size - 1) / 2), SIZE(size / 2), SIZE(1)};
    const Expr *x = WIDEN(own_element(call, tensor));
    const Expr *zero = CONSTANT(x, 0);
    Tensor *squares = graph_map(call->graph, tensor->shape, MULTIPLY(x, x));
    TensorList sums = build_reduce_window(
        call->builder, tensors_of(call->builder, squares), windows,
        build_combiner(call->builder, OP_ADD, x->type, 1), (ExprList){&zero, 1});
    const Expr *sum =
        build_read(call->builder, sums.items[0], build_indices(call->builder, tensor->shape));
    const Expr *base =
        PLUS(TIMES(sum, call_real(call, "alpha", 1e-4) / (double)size), call_real(call, "bias", 1));
    call_return_map(
        call, tensor->shape,
        CONVERT(tensor->type, MULTIPLY(x, WITH(POWER, base, -call_real(call, "beta", 0.75)))));
}

#define NORM_ATTRIBUTES "axis:i epsilon:f stash_type:i"

const Operator ONNX_NORMALIZATION_OPS[] = {
    {"BatchNormalization", "Fffff", translate_batch_normalization,
     .attributes = "epsilon:f is_test:i-6 momentum:f spatial:i-8 training_mode:b14-"},
    {"GroupNormalization", "FFF", translate_group_normalization,
     .attributes = "epsilon:f num_groups:i! stash_type:i21-"},
    {"InstanceNormalization", "FFF", translate_instance_normalization, .attributes = "epsilon:f"},
    {"LRN", "F", translate_local_response, .attributes = "alpha:f beta:f bias:f size:i!"},
    {"LayerNormalization", "fF|F", translate_layer_normalization, true,
     .attributes = NORM_ATTRIBUTES},
    {"LpNormalization", "F", translate_lp_normalization, .attributes = "axis:i p:i"},
    {"MeanVarianceNormalization", "F", translate_mean_variance,
     .attributes = "across_channels:i-8 axes:I9- epsilon:f29- normalize_variance:i-8"},
    {"RMSNormalization", "fF", translate_layer_normalization, false, .attributes = NORM_ATTRIBUTES},
    {"SimplifiedLayerNormalization", "fF", translate_layer_normalization, false,
     .attributes = NORM_ATTRIBUTES},
    {"com.microsoft.EmbedLayerNormalization", "i|iFFFFFii", translate_embed_normalization,
     .attributes = "epsilon:f mask_index_type:i"},
    {"com.microsoft.GatedRMSNorm", "FFF", translate_gated_normalization,
     .attributes = "activation:s epsilon:f"},
    {"com.microsoft.GroupNorm", "Fff", translate_fused_group_normalization,
     .attributes = "activation:b! channels_last:b epsilon:f groups:i!"},
    {"com.microsoft.QEmbedLayerNormalization", "i|iiiiiiiFFFFFiiiii", translate_quantized_embedding,
     .attributes = "epsilon:f"},
    {"com.microsoft.SkipGroupNorm", "FffF|F", translate_fused_group_normalization,
     .attributes = "activation:b! channels_last:b epsilon:f groups:i!"},
    {"com.microsoft.SkipLayerNormalization", "FFF|FF", translate_skip_normalization, true,
     .attributes = "epsilon:f"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "FFF|F", translate_skip_normalization, false,
     .attributes = "epsilon:f"},
    {0},
};
