// Operators whose every element depends on the inputs' elements at the same place.
#include "compiler/import/decompose/elementwise.h"

#include <assert.h>

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/onnx/activation.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/half_precision.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"

typedef struct {
    Shape domain;
    const Expr **of; // by input; NULL where one is left out
} Elements;

static Elements broadcast_inputs(const Call *call) {
    if (call->opset < 7 && call_attribute(call, "axis")) {
        call_unsupported(
            call, "attribute axis (legacy broadcasting): convert the model to opset 7 or later");
    }
    Elements elements = {.of = NEW_ARRAY(call->arena, const Expr *, call->inputs.count + 1)};
    bool scales = false;
    FOR_EACH (input, call->inputs) {
        if (*input) {
            elements.domain = broadcast_shapes(call, elements.domain, (*input)->tensor->shape);
            scales |= (*input)->is_scale;
        }
    }
    for (int i = 0; i < call->inputs.count; i++) {
        Tensor *tensor = call_tensor(call, i);
        tensor = scales ? call_as_weight(call, tensor) : tensor;
        elements.of[i] = tensor ? broadcast_read(call, tensor, elements.domain) : NULL;
    }
    return elements;
}

static const Expr *apply(ExprPool *pool, int function, const Expr *x, const Expr *y) {
    return number_apply(pool, (Function)function, (Number){x}, (Number){y}).real;
}

static void return_map_like_input(Call *call, Shape domain, const Expr *element) {
    call_return_map(call, domain, expr_convert(call->pool, call_tensor(call, 0)->type, element));
}

static void translate_unary(Call *call) {
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain, apply(call->pool, call->variant, x.of[0], NULL));
}

static void translate_rounding(Call *call) {
    if (element_is_float(call_tensor(call, 0)->type)) {
        translate_unary(call);
    } else {
        call_return_value(call, call_value(call, 0));
    }
}

// Of any number of inputs, from left to right. No pass splits a node, so each takes only a few.
static const Expr *combine(const Call *call, Elements x, Function function) {
    enum { MOST_IN_A_NODE = 16 };
    const Expr *result = x.of[0];
    for (int i = 1; i < call->inputs.count; i++) {
        if (i % MOST_IN_A_NODE == 0) {
            result = own_element(call, graph_map(call->graph, x.domain, result));
        }
        result = x.of[i] ? apply(call->pool, function, result, x.of[i]) : result;
    }
    return result;
}

static void translate_binary(Call *call) {
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain, combine(call, x, (Function)call->variant));
}

// It does no harm to a result that has no elements.
static void check_divisor(const Call *call, Shape domain) {
    ExprPool *pool = call->pool;
    Tensor *divisor = call_tensor(call, 1);
    if (element_is_float(divisor->type)) {
        return;
    }
    const Expr *is_zero = CONVERT(ELEMENT_I32, IS(own_element(call, divisor), 0));
    const Expr *divides = LESS(SIZE(0), shape_count(pool, domain));
    build_bounds_check(
        call->builder, divisor->shape, is_zero,
        (Bounds){SIZE(0), SELECT(divides, SIZE(1), SIZE(2)), "integer division by zero", SIZE(0)});
}

// torch.export spells the size of a strided convolution's result as (n - 1) / stride + 1. Div
// rounds towards 0, so that is the convolution's own size only if n is not 0. The usual case
// assumes so, to see through reshapes to such a size. NULL for any other division.
static const Expr *usual_quotient(const Call *call, Shape domain) {
    ExprPool *pool = call->pool;
    if (!call->importer->file->message->strict_sizes || domain.rank > 0 ||
        call_tensor(call, 0)->type != ELEMENT_I64) {
        return NULL;
    }
    const Expr *size = build_known_size(call->builder, call_tensor(call, 0), 0);
    const Expr *stride = build_known_size(call->builder, call_tensor(call, 1), 0);
    bool fits = size && stride && size->min == -1 && size->max > 0 && expr_is_constant(stride) &&
                stride->value > 1;
    return fits && call_assume(call, LESS_EQUAL(SIZE(0), size))
               ? CONVERT(ELEMENT_I64, DIVIDE(size, stride))
               : NULL;
}

static void translate_divide(Call *call) {
    Elements x = broadcast_inputs(call);
    check_divisor(call, x.domain);
    const Expr *usual = usual_quotient(call, x.domain);
    if (usual) {
        call_return_map(call, x.domain, usual);
        return;
    }
    call_return_map(call, x.domain, combine(call, x, FUNCTION_DIVIDE));
}

static void translate_mean(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain,
                    WITH(DIVIDE, combine(call, x, FUNCTION_ADD), call->inputs.count));
}

static void translate_comparison(Call *call) {
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain,
                    number_compare(call->pool, (Comparison)call->variant, (Number){x.of[0]},
                                   (Number){x.of[1]}));
}

static void translate_mod(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    check_divisor(call, x.domain);
    const Expr *divisor = x.of[1];
    const Expr *rest = expr_remainder(pool, x.of[0], divisor);
    bool has_sign = element_info(rest->type)->kind != KIND_UNSIGNED;
    if (!call_integer(call, "fmod", 0) && has_sign) {
        const Expr *differs = SELECT(BELOW(divisor, 0), ABOVE(rest, 0), BELOW(rest, 0));
        rest = SELECT(differs, ADD(rest, divisor), rest);
    }
    call_return_map(call, x.domain, rest);
}

static void translate_power(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    const Expr *base = WIDEN(x.of[0]);
    double known = call_known_real(call, 1, NAN);
    const Expr *power = NULL;
    if (known == 1 || known == 2 || known == 3) {
        power = known == 1 ? base : MULTIPLY(base, base);
        power = known == 3 ? MULTIPLY(power, base) : power;
    } else if (element_is_float(base->type) || !element_is_float(x.of[1]->type)) {
        power = apply(pool, FUNCTION_POWER, base, CONVERT(base->type, x.of[1]));
    } else {
        // A whole power must not truncate to the integer below it.
        const Expr *exponent = CONVERT(ELEMENT_F64, x.of[1]);
        power = BINARY(POWER, CONVERT(ELEMENT_F64, base), exponent);
        power = MULTIPLY(power, CONSTANT(power, 1 + 0x1p-50));
    }
    return_map_like_input(call, x.domain, power);
}

static void translate_shift(Call *call) {
    Elements x = broadcast_inputs(call);
    Op right =
        element_is_signed(x.of[0]->type) ? OP_SHIFT_RIGHT_ARITHMETIC : OP_SHIFT_RIGHT_LOGICAL;
    Op op = call_choice(call, "direction", "LEFT|RIGHT") ? right : OP_SHIFT_LEFT;
    call_return_map(call, x.domain, expr_binary(call->pool, op, x.of[0], x.of[1]));
}

static void translate_where(Call *call) {
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain, expr_select(call->pool, x.of[0], x.of[1], x.of[2]));
}

// The bound in this input or attribute. For floats, one that is left out is the largest finite
// number, whose bits precede infinity's.
static const Expr *clip_bound(const Call *call, ElementType type, int input, const char *name) {
    ExprPool *pool = call->pool;
    if (call_value(call, input)) {
        return CONVERT(type, call_scalar(call, input, NULL));
    }
    if (call_attribute(call, name)) {
        return expr_float(pool, type, call_real(call, name, 0));
    }
    double infinity = input == 1 ? -INFINITY : INFINITY;
    return element_is_float(type)
               ? expr_constant(pool, type, element_from_double(type, infinity) - 1)
               : NULL;
}

static void translate_clip(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = call_tensor(call, 0);
    const Expr *x = WIDEN(own_element(call, tensor));
    const Expr *low = clip_bound(call, x->type, 1, "min");
    const Expr *high = clip_bound(call, x->type, 2, "max");
    x = low ? MAXIMUM(x, low) : x;
    return_map_like_input(call, tensor->shape, high ? MINIMUM(x, high) : x);
}

static void translate_is_nan(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain, NOT_EQUAL(x.of[0], x.of[0]));
}

static void translate_is_infinite(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *tensor = half_precision_round(call, call_tensor(call, 0));
    const Expr *x = own_element(call, tensor);
    const Expr *never = expr_boolean(pool, false);
    const Expr *low = call_integer(call, "detect_negative", 1) ? IS(x, -INFINITY) : never;
    const Expr *high = call_integer(call, "detect_positive", 1) ? IS(x, INFINITY) : never;
    call_return_map(call, tensor->shape, OR(low, high));
}

static void translate_cast(Call *call) {
    const OnnxValue *like = call_value(call, 1);
    OnnxType type = like ? (OnnxType){"", true, like->tensor->type, like->packed_bits}
                         : call_type(call, call_integer(call, "to", 0));
    if (type.packed_bits) {
        call_unsupported(call, "cast to integers of %d bits", type.packed_bits);
    }
    const OnnxValue *value = call_value(call, 0);
    call_return(call, half_precision_cast(call, value, type.element))->is_cast =
        value->tensor->type != type.element;
}

static void translate_bit_cast(Call *call) {
    Tensor *tensor = call_tensor(call, 0);
    OnnxType type = call_type(call, call_integer(call, "to", 0));
    if (type.packed_bits || call_value(call, 0)->packed_bits) {
        call_unsupported(call, "bit cast to or from integers of fewer than 8 bits");
    }
    call_require(call, element_info(type.element)->bytes == element_info(tensor->type)->bytes,
                 "cannot bit-cast %s to %s, since their widths differ",
                 element_info(tensor->type)->name, element_info(type.element)->name);
    bool boolean = type.element == ELEMENT_I1 || tensor->type == ELEMENT_I1;
    call_return(call, boolean ? build_convert(call->builder, tensor, type.element)
                              : build_bitcast(call->builder, tensor, type.element));
}

static void translate_activation(Call *call) {
    ExprPool *pool = call->pool;
    const Activation *activation = activation_find(call->node->op);
    assert(activation); // its formula is a row in activation.c
    Elements x = broadcast_inputs(call);
    double alpha = call_real(call, "alpha", activation->alpha);
    double beta = call_real(call, "beta", call_real(call, "gamma", activation->beta));
    return_map_like_input(call, x.domain, activation->apply(pool, WIDEN(x.of[0]), alpha, beta));
}

static void translate_prelu(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    call_return_map(call, x.domain, SELECT(BELOW(x.of[0], 0), MULTIPLY(x.of[0], x.of[1]), x.of[0]));
}

static void translate_shrink(Call *call) {
    ExprPool *pool = call->pool;
    Elements elements = broadcast_inputs(call);
    const Expr *x = WIDEN(elements.of[0]);
    x = element_is_float(x->type) ? x : CONVERT(ELEMENT_F64, x);
    double bias = call_real(call, "bias", 0);
    double limit = call_real(call, "lambd", 0.5);
    const Expr *upper = SELECT(ABOVE(x, limit), PLUS(x, -bias), CONSTANT(x, 0));
    return_map_like_input(call, elements.domain, SELECT(BELOW(x, -limit), PLUS(x, bias), upper));
}

enum { GELU_BY_ATTRIBUTE, GELU_BY_TANH, GELU_GATED };

// A second input is a bias, or else what the result gates.
static void translate_gelu(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    bool by_tanh = call->variant == GELU_BY_TANH || call_choice(call, "approximate", "none|tanh");
    bool gated = call->variant == GELU_GATED;
    assert(x.of[0] && (x.of[1] || !gated));
    const Expr *sum = WIDEN(x.of[0]);
    sum = x.of[1] && !gated ? ADD(sum, WIDEN(x.of[1])) : sum;
    const Expr *result = special_gelu(pool, sum, by_tanh);
    return_map_like_input(call, x.domain, gated ? MULTIPLY(result, WIDEN(x.of[1])) : result);
}

static void translate_swiglu(Call *call) {
    ExprPool *pool = call->pool;
    Elements x = broadcast_inputs(call);
    assert(x.of[0] && x.of[1]);
    const Expr *gate =
        activation_find("Swish")->apply(pool, WIDEN(x.of[0]), call_real(call, "alpha", 1), 0);
    return_map_like_input(call, x.domain, MULTIPLY(gate, WIDEN(x.of[1])));
}

// The second half of each row gates the first.
static void translate_bias_split_gelu(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *sum = broadcast_apply(call, OP_ADD, call_ranked(call, 0, 3, 3), call_tensor(call, 1));
    const Expr *half = DIVIDE(sum->shape.dims[2], SIZE(2));
    Shape domain = build_shape_with(call->builder, sum->shape, 2, half);
    const Expr **at = build_indices(call->builder, domain);
    const Expr *gate = WIDEN(READ(call, sum, at[0], at[1], ADD(at[2], half)));
    const Expr *gated = WIDEN(build_read(call->builder, sum, at));
    return_map_like_input(call, domain, MULTIPLY(gated, special_gelu(pool, gate, false)));
}

static void translate_gated_add(Call *call) {
    ExprPool *pool = call->pool;
    if (call_value(call, 3)) {
        call_unsupported(call, "input gate_weight");
    }
    Elements x = broadcast_inputs(call);
    assert(x.of[0] && x.of[1] && x.of[2]);
    call_return_map(call, x.domain, ADD(x.of[0], MULTIPLY(x.of[1], x.of[2])));
}

#define OLD_BROADCAST "axis:i-6 broadcast:i-6"

const Operator ONNX_ELEMENTWISE_OPS[] = {
    {"Abs", "N", translate_unary, FUNCTION_ABS},
    {"Acos", "F", translate_unary, FUNCTION_ACOS},
    {"Acosh", "F", translate_unary, FUNCTION_ACOSH},
    {"Add", "NN", translate_binary, FUNCTION_ADD, .attributes = OLD_BROADCAST},
    {"Affine", "F", translate_activation, .attributes = "alpha:f beta:f"},
    {"And", "BB", translate_binary, FUNCTION_AND, .attributes = OLD_BROADCAST},
    {"Asin", "F", translate_unary, FUNCTION_ASIN},
    {"Asinh", "F", translate_unary, FUNCTION_ASINH},
    {"Atan", "F", translate_unary, FUNCTION_ATAN},
    {"Atanh", "F", translate_unary, FUNCTION_ATANH},
    {"BitCast", "T", translate_bit_cast, .attributes = "to:i!"},
    {"BitShift", "II", translate_shift, .attributes = "direction:s!"},
    {"BitwiseAnd", "II", translate_binary, FUNCTION_AND},
    {"BitwiseNot", "I", translate_unary, FUNCTION_NOT},
    {"BitwiseOr", "II", translate_binary, FUNCTION_OR},
    {"BitwiseXor", "II", translate_binary, FUNCTION_XOR},
    {"Cast", "T", translate_cast, .since = 6, .attributes = "round_mode:s24- saturate:i19- to:i!"},
    {"CastLike", "Tt", translate_cast, .attributes = "round_mode:s24- saturate:i19-"},
    {"Ceil", "N", translate_rounding, FUNCTION_CEIL},
    {"Celu", "F", translate_activation, .attributes = "alpha:f"},
    {"Clip", "N|NN", translate_clip, .attributes = "max:f-10 min:f-10"},
    {"Cos", "F", translate_unary, FUNCTION_COS},
    {"Cosh", "F", translate_unary, FUNCTION_COSH},
    {"Div", "NN", translate_divide, .attributes = OLD_BROADCAST},
    {"Elu", "F", translate_activation, .attributes = "alpha:f"},
    {"Equal", "TT", translate_comparison, COMPARE_EQUAL, .attributes = OLD_BROADCAST},
    {"Erf", "F", translate_unary, FUNCTION_ERF},
    {"Exp", "F", translate_unary, FUNCTION_EXP},
    {"Expm1", "F", translate_unary, FUNCTION_EXPM1},
    {"Floor", "N", translate_rounding, FUNCTION_FLOOR},
    {"GeGLU", "FF", translate_gelu, GELU_GATED, .attributes = "approximate:s"},
    {"Gelu", "F", translate_gelu, .attributes = "approximate:s"},
    {"Greater", "NN", translate_comparison, COMPARE_GREATER, .attributes = OLD_BROADCAST},
    {"GreaterOrEqual", "NN", translate_comparison, COMPARE_GREATER_EQUAL},
    {"HardSigmoid", "F", translate_activation, .attributes = "alpha:f beta:f"},
    {"HardSwish", "F", translate_activation},
    {"IsInf", "F", translate_is_infinite, .attributes = "detect_negative:i detect_positive:i"},
    {"IsNaN", "F", translate_is_nan},
    {"LeakyRelu", "F", translate_activation, .attributes = "alpha:f"},
    {"Less", "NN", translate_comparison, COMPARE_LESS, .attributes = OLD_BROADCAST},
    {"LessOrEqual", "NN", translate_comparison, COMPARE_LESS_EQUAL},
    {"Log", "F", translate_unary, FUNCTION_LOG},
    {"Log1p", "F", translate_unary, FUNCTION_LOG1P},
    {"Max", "N*", translate_binary, FUNCTION_MAXIMUM},
    {"Mean", "F*", translate_mean},
    {"Min", "N*", translate_binary, FUNCTION_MINIMUM},
    {"Mish", "F", translate_activation},
    {"Mod", "NN", translate_mod, .attributes = "fmod:b"},
    {"Mul", "NN", translate_binary, FUNCTION_MULTIPLY, .attributes = OLD_BROADCAST},
    {"Neg", "N", translate_unary, FUNCTION_NEGATE},
    {"Not", "B", translate_unary, FUNCTION_NOT},
    {"Or", "BB", translate_binary, FUNCTION_OR, .attributes = OLD_BROADCAST},
    {"PRelu", "NN", translate_prelu, .since = 7},
    {"ParametricSoftplus", "F", translate_activation, .attributes = "alpha:f beta:f"},
    {"Pow", "Nn", translate_power, .attributes = OLD_BROADCAST},
    {"Reciprocal", "F", translate_activation},
    {"Relu", "N", translate_activation},
    {"Round", "N", translate_rounding, FUNCTION_ROUND_EVEN},
    {"ScaledTanh", "F", translate_activation, .attributes = "alpha:f beta:f"},
    {"Selu", "F", translate_activation, .attributes = "alpha:f gamma:f"},
    {"Shrink", "N", translate_shrink, .attributes = "bias:f lambd:f"},
    {"Sigmoid", "F", translate_activation},
    {"Sign", "N", translate_unary, FUNCTION_SIGN},
    {"Sin", "F", translate_unary, FUNCTION_SIN},
    {"Sinh", "F", translate_unary, FUNCTION_SINH},
    {"Softplus", "F", translate_activation},
    {"Softsign", "F", translate_activation},
    {"Sqrt", "F", translate_unary, FUNCTION_SQRT},
    {"Sub", "NN", translate_binary, FUNCTION_SUBTRACT, .attributes = OLD_BROADCAST},
    {"Sum", "N*", translate_binary, FUNCTION_ADD},
    {"SwiGLU", "FF", translate_swiglu, .attributes = "alpha:f"},
    {"Swish", "F", translate_activation, .attributes = "alpha:f"},
    {"Tan", "F", translate_unary, FUNCTION_TAN},
    {"Tanh", "F", translate_activation},
    {"ThresholdedRelu", "F", translate_activation, .attributes = "alpha:f"},
    {"Where", "BTT", translate_where},
    {"Xor", "BB", translate_binary, FUNCTION_XOR, .attributes = OLD_BROADCAST},
    {"com.microsoft.BiasAdd", "FFF", translate_binary, FUNCTION_ADD},
    {"com.microsoft.BiasGelu", "FF", translate_gelu},
    {"com.microsoft.BiasSplitGelu", "FF", translate_bias_split_gelu},
    {"com.microsoft.FastGelu", "F|F", translate_gelu, GELU_BY_TANH},
    {"com.microsoft.GatedAdd", "FFF|F", translate_gated_add},
    {"com.microsoft.Gelu", "F", translate_gelu},
    {"com.microsoft.QuickGelu", "F", translate_activation, .attributes = "alpha:f"},
    {0},
};
