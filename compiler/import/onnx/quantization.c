#include "compiler/import/onnx/quantization.h"

#include "compiler/import/decompose/softmax.h"
#include "compiler/import/onnx/activation.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/pooling.h"
#include "compiler/import/onnx/product.h"
#include "compiler/import/onnx/reduction.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/window.h"

// Checks a scale or a zero point against the data's shape. Single numbers lose their axes.
static Tensor *parameter(const Call *call, const Quantized *form, Shape data, Tensor *tensor) {
    ExprPool *pool = call->pool;
    if (form->axis < 0) {
        return call_as_weight(call, build_reshape(call->builder, tensor, (Shape){0}));
    }
    Shape shape = shape_part(data, form->axis, form->axis + 1);
    if (form->block) {
        shape = build_shape_with(call->builder, data, form->axis,
                                 expr_ceil_divide(pool, shape.dims[0], form->block));
    }
    call_require(call, tensor->shape.rank == shape.rank,
                 "the scale and the zero point must have rank %d", shape.rank);
    return build_conform(call->builder, tensor, shape);
}

Quantized quantization_form(const Call *call, Shape data, Tensor *scale, Tensor *zero, int64_t axis,
                            int64_t block) {
    call_require(call, scale, "the input for a scale is missing");
    call_require(call, block >= 0, "the attribute block_size cannot be negative");
    Quantized form = {.axis = -1};
    if (!expr_is(shape_count(call->pool, scale->shape), 1)) {
        form.axis = call_axis(call, axis, data.rank);
        form.block = block;
    }
    form.scale = parameter(call, &form, data, scale);
    form.zero = zero && !call_is_zero(call, zero) ? parameter(call, &form, data, zero) : NULL;
    return form;
}

OnnxValue *quantization_value(const Call *call, Quantized form, ElementType type) {
    OnnxValue *value = NEW(call->arena, OnnxValue);
    value->tensor = build_dequantize(call->builder, &form, type);
    value->quantized = arena_copy(call->arena, &form, sizeof form);
    return value;
}

Quantized quantization_with_codes(Quantized form, const OnnxValue *codes) {
    form.codes = codes->tensor;
    form.format = block_format_of_integers(codes->packed_bits, element_is_signed(form.codes->type));
    return form;
}

const OnnxValue *quantization_input(const Call *call, int integers, int scale, int zero,
                                    int64_t axis) {
    Tensor *tensor = call_required(call, integers);
    Quantized form = quantization_form(call, tensor->shape, call_tensor(call, scale),
                                       call_tensor(call, zero), axis, 0);
    return quantization_value(call, quantization_with_codes(form, call_value(call, integers)),
                              form.scale->type);
}

static OnnxValue *quantize(const Call *call, const Quantized *form, Tensor *tensor, OnnxType type) {
    ExprPool *pool = call->pool;
    call_require(call, !element_is_float(type.element) && type.element != ELEMENT_I1,
                 "the output's dtype is %s, but must be an integer type",
                 element_info(type.element)->name);
    const Expr *scale = WIDEN(quantized_parameter(call->builder, form, form->scale, tensor->shape));
    ElementType precision = call_element(call, "precision", scale->type);
    call_require(call, element_is_float(precision), "the attribute precision must be a float type");
    const Expr *x = CONVERT(precision, own_element(call, tensor));
    x = UNARY(ROUND_EVEN, WIDEN(DIVIDE(x, CONVERT(precision, scale))));
    if (form->zero) {
        x = ADD(x, CONVERT(x->type,
                           quantized_parameter(call->builder, form, form->zero, tensor->shape)));
    }
    if (type.packed_bits) {
        double least = element_is_signed(type.element) ? -(1 << (type.packed_bits - 1)) : 0;
        x = WITH(MINIMUM, WITH(MAXIMUM, x, least), least + (1 << type.packed_bits) - 1);
    }
    OnnxValue *value = NEW(call->arena, OnnxValue);
    *value = (OnnxValue){graph_map(call->graph, tensor->shape, CONVERT(type.element, x)),
                         .packed_bits = type.packed_bits};
    return value;
}

static OnnxType type_of(const OnnxValue *value) {
    return (OnnxType){"", true, value->tensor->type, value->packed_bits};
}

static Quantized stated_form(const Call *call) {
    return quantization_form(call, call_tensor(call, 0)->shape, call_tensor(call, 1),
                             call_tensor(call, 2), call_integer(call, "axis", 1),
                             call_integer(call, "block_size", 0));
}

static void translate_quantize(Call *call) {
    enum { CODE_OF_UINT8 = 2 };
    Quantized form = stated_form(call);
    int64_t code = call_integer(call, "output_dtype", 0);
    OnnxType type = call_value(call, 2) ? type_of(call_value(call, 2))
                                        : call_type(call, code ? code : CODE_OF_UINT8);
    OnnxType stated = code ? call_type(call, code) : type;
    call_require(call, stated.element == type.element && stated.packed_bits == type.packed_bits,
                 "the attribute output_dtype must match the zero point's dtype");
    call_return_value(call, quantize(call, &form, call_tensor(call, 0), type));
}

static void translate_dequantize(Call *call) {
    Quantized form = stated_form(call);
    ElementType type = call_element(call, "output_dtype", form.scale->type);
    call_require(call, element_is_float(type), "the output's dtype is %s, but must be a float type",
                 element_info(type)->name);
    call_return_value(
        call, quantization_value(call, quantization_with_codes(form, call_value(call, 0)), type));
}

Quantized quantization_dynamic(const Call *call, Tensor *tensor) {
    ExprPool *pool = call->pool;
    Rows rows = rows_along(call, tensor->shape, integers_range(call->arena, 0, tensor->shape.rank));
    const Expr *item = rows_item(call, &rows, tensor);
    Tensor *least =
        graph_reduce(call->graph, (Shape){0}, rows.steps, OP_MINIMUM, CONSTANT(item, 0), item);
    Node *node = least->node;
    const Expr *most = expr_leaf(pool, OP_STATE, item->type, 1);
    PUSH(call->arena, &node->folds,
         (Fold){CONSTANT(item, 0), item, MAXIMUM(most, expr_leaf(pool, OP_ITEM, item->type, 1))});
    const Expr *low = node->values.items[0];
    const Expr *scale =
        SELECT(EQUAL(most, low), CONSTANT(item, 1), WITH(DIVIDE, SUBTRACT(most, low), 255));
    node->values.items[0] = scale;
    Quantized form = {.scale = least, .axis = -1};
    form.zero = node_add_value(call->graph, node,
                               CONVERT(ELEMENT_U8, UNARY(ROUND_EVEN, NEGATE(DIVIDE(low, scale)))));
    form.codes = quantize(call, &form, tensor, (OnnxType){.element = ELEMENT_U8})->tensor;
    return form;
}

static void translate_dynamic_quantize(Call *call) {
    Quantized form = quantization_dynamic(call, call_tensor(call, 0));
    call_return(call, form.codes);
    call_return(call, form.scale)->is_scale = true;
    call_return(call, form.zero);
}

// The variant says whether it is a convolution.
static Product product_of_call(const Call *call, int rhs) {
    int rank = call_tensor(call, rhs)->shape.rank;
    return call->variant ? product_of_windows(rank) : product_of_matrices(rank);
}

static void translate_integer_product(Call *call) {
    Product product = product_of_call(call, 1);
    Tensor *zero = call_tensor(call, 2);
    if (zero && !expr_is(shape_count(call->pool, zero->shape), 1)) {
        call_require(call, !call->variant, "x_zero_point must have one element");
        zero = zero->shape.rank == 1 ? shape_unsqueeze(call, zero, 1) : zero;
    }
    call_return(call, product_of_integers(call, &product, call_tensor(call, 0), zero,
                                          call_tensor(call, 1), call_tensor(call, 3)));
}

// Quantises with the scale in input `scale` and the zero point after it; to the type of input 0 if
// that is left out.
static void return_quantized(Call *call, Tensor *tensor, int scale) {
    const OnnxValue *zero = call_value(call, scale + 1);
    Quantized form = quantization_form(call, tensor->shape, call_tensor(call, scale),
                                       call_tensor(call, scale + 1), -2, 0);
    call_return_value(call,
                      quantize(call, &form, tensor, type_of(zero ? zero : call_value(call, 0))));
}

// Inputs 0 to 5 are the operands, each with its scale and zero point.
static Tensor *quantized_product(const Call *call, const Product *product, Tensor *bias) {
    const OnnxValue *sides[] = {
        quantization_input(call, 0, 1, 2, call_integer(call, "transA", 0) ? -1 : -2), NULL};
    sides[1] = quantization_input(call, 3, 4, 5,
                                  call_integer(call, "transB", 0) ? 0 : product->feature_axis);
    call_require(call, sides[0]->tensor->type == sides[1]->tensor->type,
                 "the scales of the two operands must have the same dtype");
    for (int i = 0; i < 2; i++) {
        sides[i] = call_integer(call, i ? "transB" : "transA", 0)
                       ? shape_transpose_matrices(call, sides[i])
                       : sides[i];
    }
    Tensor *result = product_of_values(call, product, sides[0], sides[1]);
    if (!bias) {
        return result;
    }
    bias = build_convert(call->builder, product_per_feature(call, product, bias), result->type);
    bias = broadcast_to(call, bias, result->shape);
    bias = broadcast_apply(call, OP_MULTIPLY, bias,
                           product_per_feature(call, product, sides[1]->quantized->scale));
    bias = broadcast_apply(call, OP_MULTIPLY, bias, sides[0]->quantized->scale);
    return broadcast_apply(call, OP_ADD, result, bias);
}

static void translate_linear_product(Call *call) {
    Product product = product_of_call(call, 3);
    return_quantized(call, quantized_product(call, &product, call_tensor(call, 8)), 6);
}

static void translate_linear_gemm(Call *call) {
    ExprPool *pool = call->pool;
    call_required(call, 3);
    call_ranked(call, 3, 2, 2);
    Product product = product_of_call(call, 3);
    Tensor *result = quantized_product(call, &product, call_tensor(call, 6));
    result = graph_map(call->graph, result->shape,
                       TIMES(own_element(call, result), call_real(call, "alpha", 1)));
    if (call_value(call, 7)) {
        return_quantized(call, result, 7);
    } else {
        call_return(call, result);
    }
}

void quantization_return_product(Call *call, const OnnxValue *lhs, const OnnxValue *rhs,
                                 Tensor *bias, ElementType type) {
    Product product = product_of_matrices(rhs->tensor->shape.rank);
    Tensor *result =
        broadcast_apply(call, OP_ADD, product_of_values(call, &product, lhs, rhs), bias);
    call_return(call, build_convert(call->builder, result, type));
}

static void translate_dynamic_product(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    Quantized form = quantization_dynamic(call, tensor);
    const OnnxValue *lhs = quantization_value(call, form, tensor->type);
    quantization_return_product(call, lhs, quantization_input(call, 1, 2, 3, -1),
                                call_tensor(call, 4), tensor->type);
}

static void translate_product_to_float(Call *call) {
    const OnnxValue *lhs = quantization_input(call, 0, 2, 4, -1);
    quantization_return_product(call, lhs, quantization_input(call, 1, 3, 5, -1),
                                call_tensor(call, 6), lhs->tensor->type);
}

static void translate_linear_binary(Call *call) {
    Tensor *lhs = quantization_input(call, 0, 1, 2, 0)->tensor;
    Tensor *rhs = quantization_input(call, 3, 4, 5, 0)->tensor;
    lhs = broadcast_to(call, lhs, broadcast_shapes(call, lhs->shape, rhs->shape));
    return_quantized(call, broadcast_apply(call, (Op)call->variant, lhs, rhs), 6);
}

static void translate_linear_where(Call *call) {
    Tensor *condition = call_tensor(call, 0);
    Tensor *chosen = quantization_input(call, 1, 2, 3, 0)->tensor;
    Tensor *other = quantization_input(call, 4, 5, 6, 0)->tensor;
    Shape shape = broadcast_shapes(call, chosen->shape, other->shape);
    shape = broadcast_shapes(call, condition->shape, shape);
    const Expr *test = broadcast_read(call, condition, shape);
    const Expr *yes = broadcast_read(call, chosen, shape);
    const Expr *no = broadcast_read(call, build_convert(call->builder, other, chosen->type), shape);
    return_quantized(call, graph_map(call->graph, shape, expr_select(call->pool, test, yes, no)),
                     7);
}

enum { LINEAR_AVERAGE, LINEAR_LEAKY_RELU, LINEAR_SIGMOID, LINEAR_SOFTMAX };

static void translate_linear_unary(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = quantization_input(call, 0, 1, 2, 0)->tensor;
    int rank = tensor->shape.rank;
    const Expr *x = WIDEN(own_element(call, tensor));
    if (call->variant == LINEAR_AVERAGE) {
        int channels = call_axis(call, call_integer(call, "channels_last", 0) ? -1 : 1, rank);
        call_require(call, rank >= 3, "the input must have at least rank 3");
        tensor = pooling_average(call, shape_move_axis(call, tensor, channels, 1));
        tensor = shape_move_axis(call, tensor, 1, channels);
    } else if (call->variant == LINEAR_SOFTMAX) {
        int axis = call_axis(call, call_integer(call, "axis", -1), rank);
        int end = call_integer(call, "opset", 13) < 13 ? rank : axis + 1;
        tensor = build_softmax(call->builder, tensor, integers_range(call->arena, axis, end),
                               SOFTMAX_MULTIPLIES);
    } else {
        const Activation *function =
            activation_find(call->variant == LINEAR_SIGMOID ? "Sigmoid" : "LeakyRelu");
        double alpha = call_real(call, "alpha", function->alpha);
        tensor = graph_map(call->graph, tensor->shape, function->apply(pool, x, alpha, 0));
    }
    return_quantized(call, tensor, 3);
}

static void translate_linear_concat(Call *call) {
    TensorList tensors = {0};
    for (int i = 2; i < call->inputs.count; i += 3) {
        Tensor *scale = call_tensor(call, i + 1);
        call_require(call, scale && element_is_float(scale->type),
                     "input %d must be a scale, which is a float tensor", i + 1);
        PUSH(call->arena, &tensors, quantization_input(call, i, i + 1, i + 2, 0)->tensor);
    }
    return_quantized(call, shape_concatenate(call, tensors, call_integer(call, "axis", 0)), 0);
}

const Operator ONNX_QUANTIZATION_OPS[] = {
    {"ConvInteger", "ii|ii", translate_integer_product, true,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES},
    {"DequantizeLinear", "If|I", translate_dequantize,
     .attributes = "axis:i13- block_size:i21- output_dtype:i23-"},
    {"DynamicQuantizeLinear", "F", translate_dynamic_quantize},
    {"MatMulInteger", "ii|ii", translate_integer_product, false},
    {"QLinearConv", "ifiififi|i", translate_linear_product, true,
     .attributes = ONNX_CONVOLUTION_ATTRIBUTES},
    {"QLinearMatMul", "ifiififi", translate_linear_product, false},
    {"QuantizeLinear", "nf|i", translate_quantize,
     .attributes = "axis:i13- block_size:i21- output_dtype:i21- precision:i23- saturate:i19-"},
    {"com.microsoft.DequantizeLinear", "If|I", translate_dequantize, .attributes = "axis:i"},
    {"com.microsoft.DynamicQuantizeMatMul", "FiF|iF", translate_dynamic_product},
    {"com.microsoft.MatMulIntegerToFloat", "iiFF|iiF", translate_product_to_float},
    {"com.microsoft.QGemm", "iF|iiFiiFi", translate_linear_gemm,
     .attributes = "alpha:f transA:i transB:i"},
    {"com.microsoft.QLinearAdd", "If|IIfIfI", translate_linear_binary, OP_ADD},
    {"com.microsoft.QLinearAveragePool", "If|IfI", translate_linear_unary, LINEAR_AVERAGE,
     .attributes = "auto_pad:s ceil_mode:b channels_last:b count_include_pad:i kernel_shape:I! "
                   "pads:I strides:I"},
    {"com.microsoft.QLinearConcat", "fin*", translate_linear_concat, .attributes = "axis:i!"},
    {"com.microsoft.QLinearGlobalAveragePool", "If|IfI", translate_linear_unary, LINEAR_AVERAGE,
     .attributes = "channels_last:b"},
    {"com.microsoft.QLinearLeakyRelu", "If|IfI", translate_linear_unary, LINEAR_LEAKY_RELU,
     .attributes = "alpha:f"},
    {"com.microsoft.QLinearMul", "If|IIfIfI", translate_linear_binary, OP_MULTIPLY},
    {"com.microsoft.QLinearSigmoid", "If|IfI", translate_linear_unary, LINEAR_SIGMOID},
    {"com.microsoft.QLinearSoftmax", "If|IfI", translate_linear_unary, LINEAR_SOFTMAX,
     .attributes = "axis:i opset:i!"},
    {"com.microsoft.QLinearWhere", "BIfIIfIfI", translate_linear_where},
    {"com.microsoft.QuantizeLinear", "nf|i", translate_quantize, .attributes = "axis:i"},
    {0},
};
