#include "compiler/import/onnx/constant.h"

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/shorthand.h"

// `data` is NULL for a weight that has a name.
static Tensor *stored_tensor(const Call *call, const TensorType *type, const void *data,
                             const char *name) {
    Shape shape = build_shape(call->builder, (Integers){(int64_t *)type->dims, type->rank});
    int64_t bytes = tensor_type_bytes(type);
    if (bytes == 0) {
        return build_zeros(call->builder, type->element, shape);
    }
    if (data && bytes == element_info(type->element)->bytes) {
        return graph_map(
            call->graph, shape,
            expr_constant(call->pool, type->element, scalar_load(type->element, data, 0)));
    }
    Node *node = graph_node(call->graph, NODE_WEIGHT);
    node->name = name;
    node->data = data;
    return node_add_result(call->graph, node, type->element, shape);
}

const OnnxValue *constant_value(const Call *call, const Onnx__Tensor *tensor) {
    OnnxType type = call_type(call, tensor->type);
    TensorType stored = onnx_stored_type(tensor);
    Shape shape = build_shape(call->builder, (Integers){tensor->dims, (int)tensor->n_dims});
    call_require(call, tensor->has_raw || *tensor->weight || tensor->zeros,
                 "the tensor \"%s\" has no data", onnx_printable(call->arena, tensor->name));
    OnnxValue *value = NEW(call->arena, OnnxValue);
    value->packed_bits = type.packed_bits;
    if (tensor->zeros) {
        value->tensor = build_zeros(call->builder, type.element, shape);
        return value;
    }
    value->tensor = *tensor->weight ? stored_tensor(call, &stored, NULL, tensor->weight)
                                    : stored_tensor(call, &stored, tensor->raw.data, NULL);
    if (type.packed_bits) {
        const Expr *address = shape_address(call->pool, shape, build_indices(call->builder, shape));
        value->tensor =
            graph_map(call->graph, shape,
                      build_unpack(call->builder, value->tensor, NULL, address,
                                   block_format_of_integers(type.packed_bits,
                                                            element_is_signed(type.element))));
    }
    return value;
}

static void translate_constant(Call *call) {
    const Onnx__Attribute *whole = call_attribute(call, "value");
    const Onnx__Attribute *real = call_attribute(call, "value_float");
    const Onnx__Attribute *integer = call_attribute(call, "value_int");
    const Onnx__Attribute *reals = call_attribute(call, "value_floats");
    const Onnx__Attribute *integers = call_attribute(call, "value_ints");
    call_require(call, !!whole + !!real + !!integer + !!reals + !!integers <= 1,
                 "it has more than one of the attributes value, value_float(s) and value_int(s)");
    if (whole && whole->tensor) {
        call_return_value(call, constant_value(call, whole->tensor));
    } else if (real) {
        call_return(call, stored_tensor(call, &(TensorType){ELEMENT_F32}, &real->real, NULL));
    } else if (integer) {
        call_return(call, stored_tensor(call, &(TensorType){ELEMENT_I64}, &integer->integer, NULL));
    } else if (reals) {
        TensorType type = {ELEMENT_F32, 1, {(int64_t)reals->n_reals}};
        call_return(call, stored_tensor(call, &type, reals->reals, NULL));
    } else if (integers) {
        TensorType type = {ELEMENT_I64, 1, {(int64_t)integers->n_integers}};
        call_return(call, stored_tensor(call, &type, integers->integers, NULL));
    } else {
        call_unsupported(call,
                         "constant: croft reads dense tensors and numbers, but not sparse_value");
    }
}

static void translate_constant_of_shape(Call *call) {
    Shape shape = call_shape(call, 0);
    const Onnx__Attribute *given = call_attribute(call, "value");
    const Expr *element = expr_float(call->pool, ELEMENT_F32, 0);
    if (given && given->tensor) {
        Tensor *tensor = constant_value(call, given->tensor)->tensor;
        call_require(call, expr_is(shape_count(call->pool, tensor->shape), 1),
                     "the attribute value must have one element");
        element = own_element(call, tensor);
    }
    call_return_map(call, shape, element);
}

// The number of elements, if it folds to a size; or NULL.
static const Expr *known_range_length(const Call *call) {
    ExprPool *pool = call->pool;
    const Expr *bounds[3];
    for (int i = 0; i < 3; i++) {
        bounds[i] = build_known_size(call->builder, call_tensor(call, i), 0);
        if (!bounds[i]) {
            return NULL;
        }
        bounds[i] = call_simplest_size(call, bounds[i]);
    }
    if (!expr_is_constant(bounds[2])) {
        return NULL;
    }
    int64_t step = bounds[2]->value;
    const Expr *span = step > 0 ? SUBTRACT(bounds[1], bounds[0]) : SUBTRACT(bounds[0], bounds[1]);
    return expr_ceil_divide(pool, span, step > 0 ? step : -step);
}

// The quotient, rounded up. One of f32 may have been rounded down to a whole number, as 0.3 / 0.1
// is.
static const Expr *real_range_length(const Call *call, const Expr *span, const Expr *step) {
    ExprPool *pool = call->pool;
    const Expr *quotient = DIVIDE(span, step);
    build_data_check(call->builder, (Shape){0}, BELOW(UNARY(ABS, quotient), INFINITY),
                     "(limit - start) / delta is not finite");
    const Expr *count = UNARY(CEIL, quotient);
    if (span->type == ELEMENT_F64) {
        return count;
    }
    const Expr *rest = UNARY(ABS, expr_remainder(pool, span, step));
    const Expr *is_short = AND(AND(EQUAL(count, quotient), ABOVE(count, 0)),
                               AND(ABOVE(rest, 0), LESS(TIMES(rest, 2), UNARY(ABS, step))));
    return SELECT(is_short, PLUS(count, 1), count);
}

static void translate_range(Call *call) {
    ExprPool *pool = call->pool;
    const Expr *start = WIDEN(call_scalar(call, 0, NULL));
    const Expr *limit = WIDEN(call_scalar(call, 1, NULL));
    const Expr *step = WIDEN(call_scalar(call, 2, NULL));
    Tensor *moves = build_scalar(call->builder, CONVERT(ELEMENT_I64, NOT(IS(step, 0))));
    const Expr *is_moving = LESS(SIZE(0), call_size_value(call, moves, 0));
    call_require(call, !expr_is(is_moving, 0), "delta is 0");
    build_check(call->builder, is_moving, "delta is 0", (ExprList){0});
    const Expr *length = known_range_length(call);
    if (!length) {
        const Expr *span = SUBTRACT(limit, start);
        const Expr *count =
            element_is_float(span->type)
                ? real_range_length(call, span, step)
                : DIVIDE(ADD(span, ADD(step, SELECT(BELOW(step, 0), CONSTANT(step, 1),
                                                    CONSTANT(step, -1)))),
                         step);
        length = call_size_value(call, build_scalar(call->builder, CONVERT(ELEMENT_I64, count)), 0);
    }
    Shape shape = SHAPE(call, MAXIMUM(length, SIZE(0)));
    const Expr *number = CONVERT(start->type, build_indices(call->builder, shape)[0]);
    call_return_map(call, shape,
                    CONVERT(call_tensor(call, 0)->type, ADD(MULTIPLY(number, step), start)));
}

static void translate_eye_like(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *like = call_ranked(call, 0, 2, 2);
    const Expr **at = build_indices(call->builder, like->shape);
    const Expr *on_diagonal = EQUAL(expr_plus(pool, at[0], call_integer(call, "k", 0)), at[1]);
    call_return_map(call, like->shape,
                    CONVERT(call_element(call, "dtype", like->type), on_diagonal));
}

const Operator ONNX_CONSTANT_OPS[] = {
    {"Constant", "", translate_constant,
     .attributes = "sparse_value:p11- value:t value_float:f12- value_floats:F12- value_int:i12- "
                   "value_ints:I12- value_string:s12- value_strings:S12-"},
    {"ConstantOfShape", "i", translate_constant_of_shape, .attributes = "value:t"},
    {"EyeLike", "T", translate_eye_like, .attributes = "dtype:i k:i"},
    {"Range", "NNN", translate_range, .attributes = "stash_type:i27-"},
    {0},
};
