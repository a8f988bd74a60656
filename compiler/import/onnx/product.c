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

static Tensor *ones_like(const Call *call, const Tensor *tensor) {
    return graph_map(call->graph, tensor->shape, expr_integer(call->pool, tensor->type, 1));
}

static const Expr *zero_point(const Call *call, Tensor *zero, Shape result) {
    return expr_convert(call->pool, ELEMENT_I32, broadcast_read(call, zero, result));
}

// From i8 to ui8 or back, moved by 128. NULL stands for a zero of `type`.
static Tensor *other_sign(const Call *call, Tensor *tensor, ElementType type) {
    ExprPool *pool = call->pool;
    tensor = tensor ? tensor : build_zeros(call->builder, type, (Shape){0});
    call_require(call, tensor->type == type, "a zero point must have the type of its tensor");
    const Expr *flipped = BINARY(XOR, own_element(call, tensor), expr_constant(pool, type, 0x80));
    return graph_map(call->graph, tensor->shape,
                     expr_bitcast(pool, type == ELEMENT_I8 ? ELEMENT_U8 : ELEMENT_I8, flipped));
}

Tensor *product_of_integers(const Call *call, const Product *product, Tensor *lhs, Tensor *lhs_zero,
                            Tensor *rhs, Tensor *rhs_zero) {
    ExprPool *pool = call->pool;
    // A CPU multiplies unsigned bytes by signed ones in one instruction.
    if (lhs->type == ELEMENT_I8 && rhs->type == ELEMENT_I8) {
        lhs = other_sign(call, lhs, ELEMENT_I8);
        lhs_zero = other_sign(call, lhs_zero, ELEMENT_I8);
    } else if (lhs->type == ELEMENT_U8 && rhs->type == ELEMENT_U8) {
        rhs = other_sign(call, rhs, ELEMENT_U8);
        rhs_zero = other_sign(call, rhs_zero, ELEMENT_U8);
    }
    lhs_zero = lhs_zero && !call_is_zero(call, lhs_zero) ? call_as_weight(call, lhs_zero) : NULL;
    rhs_zero = rhs_zero && !call_is_zero(call, rhs_zero) ? call_as_weight(call, rhs_zero) : NULL;
    const Expr *padding = expr_constant(pool, lhs->type, 0);
    if (lhs_zero && expr_is(shape_count(pool, lhs_zero->shape), 1)) {
        lhs_zero = build_reshape(call->builder, lhs_zero, (Shape){0});
        padding = CONVERT(lhs->type, own_element(call, lhs_zero));
    }
    // These sums shrink to one for each row or column. They come first, so that the product can
    // take all that follows it as its epilogue.
    Tensor *lhs_sums =
        rhs_zero ? product->build(call, lhs, ones_like(call, rhs), padding, ELEMENT_I32) : NULL;
    Tensor *rhs_sums = lhs_zero ? product->build(call, ones_like(call, lhs), rhs,
                                                 CONSTANT(padding, 1), ELEMENT_I32)
                                : NULL;
    Tensor *sums = product->build(call, lhs, rhs, padding, ELEMENT_I32);
    Shape shape = sums->shape;
    const Expr *total = own_element(call, sums);
    const Expr *rhs_centered = rhs_sums ? own_element(call, rhs_sums) : NULL;
    if (rhs_zero) {
        const Expr *zero = zero_point(call, product_per_feature(call, product, rhs_zero), shape);
        const Expr *length = CONVERT(ELEMENT_I32, shape_count(pool, sums->node->steps));
        total = SUBTRACT(total, MULTIPLY(zero, own_element(call, lhs_sums)));
        rhs_centered = rhs_centered ? SUBTRACT(rhs_centered, MULTIPLY(zero, length)) : NULL;
    }
    if (lhs_zero) {
        total = SUBTRACT(total, MULTIPLY(zero_point(call, lhs_zero, shape), rhs_centered));
    }
    return graph_map(call->graph, shape, total);
}

static bool is_byte_sized(const Quantized *quantized, int axis) {
    return quantized && element_info(quantized->integers->type)->bytes == 1 && !quantized->block &&
           (quantized->axis < 0 || quantized->axis == axis);
}

typedef struct {
    const Call *call;
    const Tensor *tensor;
} Inliner;

// Follows the views that broadcasting put in front of the tensor.
static const Expr *inline_tensor(void *context, const Expr *expr) {
    const Inliner *inliner = context;
    if (expr->op != OP_READ) {
        return NULL;
    }
    const Expr *through = read_through(inliner->call, expr->tensor, expr->operands);
    if (through->op == OP_READ && through->tensor == inliner->tensor) {
        return read_through(inliner->call, through->tensor, through->operands);
    }
    return expr->tensor == inliner->tensor ? through : expr;
}

Tensor *product_of_values(const Call *call, const Product *product, const Value *lhs,
                          const Value *rhs) {
    ExprPool *pool = call->pool;
    ElementType type = element_widened(lhs->tensor->type);
    const Quantized *left = lhs->quantized;
    const Quantized *right = rhs->quantized;
    if (is_byte_sized(left, -1) && is_byte_sized(right, product->feature_axis)) {
        Tensor *sums = product_of_integers(call, product, left->integers, left->zero,
                                           right->integers, right->zero);
        Tensor *scale =
            build_convert(call->builder, product_per_feature(call, product, right->scale), type);
        scale = broadcast_apply(call, OP_MULTIPLY, scale, left->scale);
        return broadcast_apply(call, OP_MULTIPLY, build_convert(call->builder, sums, type), scale);
    }
    Tensor *sums = product->build(call, lhs->tensor, rhs->tensor,
                                  expr_constant(pool, lhs->tensor->type, 0), type);
    if (right) {
        Rewriter rewriter = expr_rewriter(pool, inline_tensor, &(Inliner){call, rhs->tensor});
        node_rewrite(call->graph, sums->node, &rewriter);
    }
    return sums;
}
