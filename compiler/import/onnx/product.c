#include "compiler/import/onnx/product.h"

#include "compiler/import/onnx/broadcast.h"

Tensor *product_per_feature(const Call *call, const Product *product, Tensor *tensor) {
    ExprPool *pool = call->pool;
    if (expr_is(shape_count(pool, tensor->shape), 1)) {
        return build_reshape(call->builder, tensor, (Shape){0});
    }
    if (tensor->shape.rank != 1) {
        return tensor;
    }
    Shape ones = build_shape(call->builder, integers_repeat(call->arena, product->axes_after, 1));
    return build_reshape(call->builder, tensor, shape_join(call, tensor->shape, ones));
}

typedef struct {
    const Call *call;
    const Product *product;
} ProductCall;

static Tensor *build_sums(const void *context, Tensor *lhs, Tensor *rhs, const Expr *padding,
                          ElementType type) {
    const ProductCall *made = context;
    return made->product->build(made->call, lhs, rhs, padding, type);
}

static const Expr *read_zero(const void *context, Tensor *zero, Shape result) {
    const ProductCall *made = context;
    return broadcast_read(made->call, zero, result);
}

// NULL if it is 0.
static Tensor *zero_point(const Call *call, Tensor *zero, const Tensor *operand) {
    call_require(call, !zero || zero->type == operand->type,
                 "a zero point has dtype %s, but its tensor has %s", element_info(zero->type)->name,
                 element_info(operand->type)->name);
    if (!zero || call_is_zero(call, zero)) {
        return NULL;
    }
    zero = call_as_weight(call, zero);
    bool single = expr_is(shape_count(call->pool, zero->shape), 1);
    return single ? build_reshape(call->builder, zero, (Shape){0}) : zero;
}

Tensor *product_of_integers(const Call *call, const Product *product, Tensor *lhs, Tensor *lhs_zero,
                            Tensor *rhs, Tensor *rhs_zero) {
    lhs_zero = zero_point(call, lhs_zero, lhs);
    rhs_zero = zero_point(call, rhs_zero, rhs);
    rhs_zero = rhs_zero ? product_per_feature(call, product, rhs_zero) : NULL;
    IntegerProduct integers = {&(ProductCall){call, product}, build_sums, read_zero};
    return build_integer_product(call->builder, &integers, lhs, lhs_zero, rhs, rhs_zero);
}

static bool is_byte_sized(const Quantized *quantized, int axis) {
    return quantized && element_info(quantized->codes->type)->bytes == 1 && !quantized->block &&
           (quantized->axis < 0 || quantized->axis == axis);
}

Tensor *product_of_values(const Call *call, const Product *product, const OnnxValue *lhs,
                          const OnnxValue *rhs) {
    ExprPool *pool = call->pool;
    ElementType type = element_widened(lhs->tensor->type);
    const Quantized *left = lhs->quantized;
    const Quantized *right = rhs->quantized;
    if (is_byte_sized(left, -1) && is_byte_sized(right, product->feature_axis)) {
        Tensor *sums =
            product_of_integers(call, product, left->codes, left->zero, right->codes, right->zero);
        Tensor *scale =
            build_convert(call->builder, product_per_feature(call, product, right->scale), type);
        scale = broadcast_apply(call, OP_MULTIPLY, scale, left->scale);
        return broadcast_apply(call, OP_MULTIPLY, build_convert(call->builder, sums, type), scale);
    }
    return product->build(call, lhs->tensor, rhs->tensor, expr_constant(pool, lhs->tensor->type, 0),
                          type);
}
