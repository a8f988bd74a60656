// MoE and QMoE: a mixture of experts whose router's scores are an input.
#include "compiler/import/decompose/experts.h"

#include "compiler/import/decompose/reduction.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/packed_product.h"
#include "compiler/import/onnx/shorthand.h"

// The layers that the operators call fc1, fc2 and fc3.
enum { LAYER_FIRST, LAYER_LAST, LAYER_LINEAR, LAYER_COUNT };
enum { INPUT_SCORES = 1, INPUT_LAYERS = 2, INPUT_ZEROS = 11, INPUT_SHARES = 14 };
enum { FUSION_NONE, FUSION_INTERLEAVED, FUSION_HALVES };
typedef enum {
    ACTIVATION_RELU,
    ACTIVATION_GELU,
    ACTIVATION_SILU,
    ACTIVATION_IDENTITY,
    ACTIVATION_RELU2,
    ACTIVATION_SWIGLU,
    ACTIVATION_GEGLU
} Kind;

typedef struct {
    Tensor *weights; // [experts, outputs, inputs]; NULL if there is no such layer
    Tensor *bias;
    int64_t rounded_block; // if not 0, so many of its inputs are rounded to int8 with one scale
} Layer;

typedef struct {
    const Call *call;
    Kind kind;
    int64_t count, width, hidden; // the experts, and the sizes of a token and inside a network
    int64_t fusion;               // how the first layer holds both halves of a gate
    Layer layers[LAYER_COUNT];
} Networks;

// The variant says whether it is QMoE, whose layers each have an input for their scales.
static int layer_input(const Call *call, int layer) {
    return INPUT_LAYERS + (layer * (call->variant ? 3 : 2));
}

static const BlockFormat *layer_format(const Call *call, int layer) {
    const char *name = arena_format(call->arena, "fc%d_expert_weight_bits", layer + 1);
    return packed_format(call,
                         call_integer(call, name, call_integer(call, "expert_weight_bits", 4)));
}

// Without blocks, a row has one scale, and the zero points are packed along the rows.
static Quantized quantized_layer(const Call *call, int layer, Shape shape) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    int input = layer_input(call, layer);
    Quantized form = {layer_format(call, layer), .axis = 2};
    int64_t per_byte = 8 / form.format->bits;
    call_required(call, input + 1);
    Tensor *scale = call_ranked(call, input + 1, 2, 3);
    bool has_blocks = scale->shape.rank == 3 && call_integer(call, "block_size", 0) > 0;
    form.block = has_blocks ? call_integer(call, "block_size", 0) : shape.dims[2]->value;
    call_require(call,
                 shape.dims[2]->value % form.block == 0 && shape.dims[2]->value % per_byte == 0,
                 "input %d has rows of %lld weights, which must be a multiple of block_size and "
                 "fill whole bytes",
                 input, (long long)shape.dims[2]->value);
    Shape bytes = build_shape_with(builder, shape, 2, DIVIDE(shape.dims[2], SIZE(per_byte)));
    form.codes = packed_codes(call, build_reshape(builder, call_tensor(call, input), bytes),
                              shape.dims[2], form.format);
    Shape blocks = build_shape_with(builder, shape, 2, DIVIDE(shape.dims[2], SIZE(form.block)));
    form.scale = build_reshape(builder, scale, blocks);
    Tensor *zero = call_ranked(call, INPUT_ZEROS + layer, 2, 3);
    if (zero) {
        zero = packed_codes(call, zero, blocks.dims[zero->shape.rank - 1], form.format);
        form.zero = build_reshape(builder, zero, blocks);
    }
    return form;
}

// Older files state the shape of the transpose, for the same elements.
static Layer take_layer(const Networks *networks, int number, int64_t outputs, int64_t inputs) {
    const Call *call = networks->call;
    Builder *builder = call->builder;
    int input = layer_input(call, number);
    Shape shape = build_shape(builder, INTEGER_LIST(networks->count, outputs, inputs));
    Layer layer = {call_ranked(call, input, 3, 3), call_tensor(call, input + 1 + call->variant)};
    layer.bias = layer.bias ? build_reshape(builder, layer.bias, shape_part(shape, 0, 2)) : NULL;
    if (layer.weights && call->variant) {
        Quantized form = quantized_layer(call, number, shape);
        layer.weights = build_dequantize(builder, &form, ELEMENT_F32);
        bool rounds =
            call_integer(call, "accuracy_level", 0) == ACCURACY_OF_INT8 || form.format->bits == 8;
        bool has_blocks = call_integer(call, "block_size", 0) == form.block;
        layer.rounded_block = rounds && has_blocks ? form.block : 0;
    } else if (layer.weights) {
        layer.weights = build_reshape(builder, layer.weights, shape);
    }
    return layer;
}

static Networks take_networks(const Call *call, const Expr *width, const Expr *count) {
    call_required(call, layer_input(call, LAYER_LAST));
    const Tensor *weights = call_ranked(call, layer_input(call, LAYER_LAST), 3, 3);
    const Expr *last = shape_count(call->pool, weights->shape);
    call_require(call,
                 expr_is_constant(width) && expr_is_constant(count) && expr_is_constant(last) &&
                     width->value > 0 && count->value > 0 && last->value > 0,
                 "the hidden size, the number of experts and the shapes of their weights must be "
                 "static, and not 0");
    Networks networks = {
        call,
        (Kind)call_choice(call, "activation_type", "relu|gelu|silu|identity|relu2|swiglu|geglu"),
        count->value, width->value};
    int64_t per_element = call->variant ? 8 / layer_format(call, LAYER_LAST)->bits : 1;
    networks.hidden = last->value * per_element / networks.count / networks.width;
    call_require(call, networks.hidden > 0,
                 "fc2_experts_weights is too small for %lld experts with a hidden size of %lld",
                 (long long)networks.count, (long long)networks.width);
    networks.layers[LAYER_LAST] =
        take_layer(&networks, LAYER_LAST, networks.width, networks.hidden);
    networks.layers[LAYER_LINEAR] =
        take_layer(&networks, LAYER_LINEAR, networks.hidden, networks.width);
    bool is_fused = networks.kind >= ACTIVATION_SWIGLU && !networks.layers[LAYER_LINEAR].weights;
    networks.fusion = is_fused ? call_integer(call, "swiglu_fusion", 0) : FUSION_NONE;
    call_require(call,
                 !is_fused || networks.fusion == FUSION_INTERLEAVED ||
                     networks.fusion == FUSION_HALVES,
                 "a gated activation_type needs fc3_experts_weights, or a swiglu_fusion of 1 or 2");
    networks.layers[LAYER_FIRST] =
        take_layer(&networks, LAYER_FIRST, networks.hidden * (is_fused ? 2 : 1), networks.width);
    return networks;
}

static Tensor *factor_for(const Call *call, const Layer *layer, Tensor *inputs) {
    if (layer->rounded_block <= 0) {
        return inputs;
    }
    Quantized form = build_quantize_blocks(call->builder, inputs, layer->rounded_block);
    return build_dequantize(call->builder, &form, ELEMENT_F32);
}

// `half` picks the gate or the linear part of a fused layer.
static Tensor *project(const Networks *networks, int number, int half, Tensor *factor,
                       Tensor *experts) {
    const Call *call = networks->call;
    ExprPool *pool = call->pool;
    const Layer *layer = &networks->layers[number];
    int64_t outputs = number == LAYER_LAST ? networks->width : networks->hidden;
    ExpertProduct product =
        build_expert_product_begin(call->builder, factor, experts, networks->count, outputs);
    const Expr **row = &product.place[1];
    if (number == LAYER_FIRST) {
        *row = networks->fusion == FUSION_INTERLEAVED
                   ? expr_plus(pool, expr_times(pool, *row, 2), half)
                   : expr_plus(pool, *row, half * outputs);
    }
    const Expr *weight = WIDEN(read_through(call, layer->weights, product.place));
    const Expr *bias = layer->bias ? WIDEN(read_through(call, layer->bias, product.place)) : NULL;
    return build_expert_product_end(call->builder, &product, weight, bias);
}

static const Expr *swiglu(const Call *call, const Expr *gate, const Expr *linear) {
    ExprPool *pool = call->pool;
    double limit = call_real(call, "swiglu_limit", INFINITY);
    bool limits_after = call_integer(call, "swiglu_limit_after_activation", 0);
    gate = limits_after ? gate : WITH(MINIMUM, gate, limit);
    gate =
        MULTIPLY(gate, special_logistic(pool, TIMES(gate, call_real(call, "activation_alpha", 1))));
    gate = limits_after ? WITH(MINIMUM, gate, limit) : gate;
    linear = WITH(MINIMUM, WITH(MAXIMUM, linear, -limit), limit);
    return MULTIPLY(gate, PLUS(linear, call_real(call, "activation_beta", 0)));
}

// `linear` is 1 in a network with no gate.
static const Expr *activate(const Networks *networks, const Expr *x, const Expr *linear) {
    ExprPool *pool = networks->call->pool;
    const Expr *positive = WITH(MAXIMUM, x, 0);
    switch (networks->kind) {
    case ACTIVATION_RELU:
        return MULTIPLY(positive, linear);
    case ACTIVATION_RELU2:
        return MULTIPLY(MULTIPLY(positive, positive), linear);
    case ACTIVATION_GELU:
    case ACTIVATION_GEGLU:
        return MULTIPLY(special_gelu(pool, x, true), linear);
    case ACTIVATION_SILU:
        return MULTIPLY(MULTIPLY(x, special_logistic(pool, x)), linear);
    case ACTIVATION_SWIGLU:
        return swiglu(networks->call, x, linear);
    case ACTIVATION_IDENTITY:
        break;
    }
    return MULTIPLY(x, linear);
}

static Tensor *run_networks(void *context, Tensor *inputs, Tensor *experts) {
    const Networks *networks = context;
    const Call *call = networks->call;
    ExprPool *pool = call->pool;
    Tensor *factor = factor_for(call, &networks->layers[LAYER_FIRST], inputs);
    Tensor *first = project(networks, LAYER_FIRST, 0, factor, experts);
    const Expr *x = own_element(call, first);
    const Expr *linear = CONSTANT(x, 1);
    if (networks->fusion || networks->layers[LAYER_LINEAR].weights) {
        int layer = networks->fusion ? LAYER_FIRST : LAYER_LINEAR;
        linear = own_element(call, project(networks, layer, 1, factor, experts));
    }
    Tensor *active = graph_map(call->graph, first->shape, activate(networks, x, linear));
    factor = factor_for(call, &networks->layers[LAYER_LAST], active);
    return project(networks, LAYER_LAST, 0, factor, experts);
}

// An input with a row for each token, as a batch of one.
static Tensor *token_rows(const Call *call, int input, const Expr *tokens) {
    Tensor *tensor = call_tensor(call, input);
    const Expr *columns = tensor->shape.dims[tensor->shape.rank - 1];
    tensor = build_reshape(call->builder, tensor,
                           SHAPE(call, expr_size(call->pool, 1), tokens, columns));
    return build_convert(call->builder, tensor, element_widened(tensor->type));
}

// QMoE may take the shares from an input. Otherwise they add up to 1 whatever its attribute says,
// as they do on ONNX Runtime's CPU.
static Tensor *shares_of(const Call *call, Tensor *scores, Tensor *experts) {
    ExprPool *pool = call->pool;
    Builder *builder = call->builder;
    bool normalizes = call_integer(call, "normalize_routing_weights", 0);
    if (!call_ranked(call, INPUT_SHARES, 2, 2)) {
        return build_expert_shares(builder, scores, experts, normalizes || call->variant);
    }
    Tensor *all = token_rows(call, INPUT_SHARES, scores->shape.dims[1]);
    Tensor *shares =
        build_chosen_scores(builder, build_conform(builder, all, scores->shape), experts);
    if (!normalizes) {
        return shares;
    }
    const Expr *sum = own_element(call, build_reduce_by(builder, shares, INTEGER_LIST(2), OP_ADD));
    const Expr *share = DIVIDE(own_element(call, shares), sum);
    return graph_map(call->graph, shares->shape, SELECT(IS(sum, 0), sum, share));
}

static void refuse_other_forms(const Call *call) {
    call_support_only(call, "use_sparse_mixer", 0);
    if (call_choice(call, "quant_type", "int|fp4|nvfp4|fp8|wfp4afp8")) {
        call_unsupported(call, "quant_type: quantise the experts to integers");
    }
    if (call_integer(call, "weights_prepacked", 0) > 0) {
        call_unsupported(call, "weights that are packed for CUDA: export the model for the CPU");
    }
    if (call_tensor(call, 0)->type == ELEMENT_F64) {
        call_unsupported(call, "dtype double");
    }
}

static void translate_mixture(Call *call) {
    Builder *builder = call->builder;
    refuse_other_forms(call);
    Shape shape = call_ranked(call, 0, 2, 3)->shape;
    const Expr *tokens = shape_count(call->pool, shape_part(shape, 0, shape.rank - 1));
    Networks networks = take_networks(call, shape.dims[shape.rank - 1],
                                      call_ranked(call, INPUT_SCORES, 2, 2)->shape.dims[1]);
    int64_t chosen = call_within(call, "k", 1, 1, networks.count);
    Tensor *scores = token_rows(call, INPUT_SCORES, tokens);
    Tensor *experts = build_expert_choice(builder, scores, chosen);
    Tensor *shares = shares_of(call, scores, experts);
    Tensor *mixed = build_mixture(builder, &(Experts){networks.count, &networks, run_networks},
                                  token_rows(call, 0, tokens), experts, shares);
    call_return_like_input(call, build_reshape(builder, mixed, shape));
}

#define MIXTURE_ATTRIBUTES                                                                    \
    "activation_alpha:f activation_beta:f activation_type:s k:i normalize_routing_weights:b " \
    "swiglu_fusion:i swiglu_limit:f swiglu_limit_after_activation:b use_sparse_mixer:b"

const Operator ONNX_EXPERTS_OPS[] = {
    {"com.microsoft.MoE", "FFF|FFFFF", translate_mixture, false, .attributes = MIXTURE_ATTRIBUTES},
    {"com.microsoft.QMoE", "FFi|fFifFifFiiiF", translate_mixture, true,
     .attributes = MIXTURE_ATTRIBUTES " accuracy_level:i block_size:i expert_weight_bits:i "
                                      "fc1_expert_weight_bits:i fc2_expert_weight_bits:i "
                                      "fc3_expert_weight_bits:i quant_type:s weights_prepacked:i"},
    {0},
};
