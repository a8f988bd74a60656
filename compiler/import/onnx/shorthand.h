// What the operators' elements and shapes are written with.
#pragma once

#include "compiler/import/onnx/call.h"

// These use the variable `pool`.
#define SIZE(value) expr_size(pool, (value))
#define CONVERT(type, a) expr_convert(pool, (type), (a))
// 16-bit floats as f32, so that a formula of many steps rounds once.
#define WIDEN(a) expr_widened(pool, (a))

static inline const Expr *expr_widened(ExprPool *pool, const Expr *a) {
    return expr_convert(pool, element_widened(a->type), a);
}

// A size as a scalar of type i64.
Tensor *size_as_tensor(const Call *call, const Expr *size);
// A tensor's element at its own indices.
static inline const Expr *own_element(const Call *call, Tensor *tensor) {
    return build_element(call->builder, tensor);
}

static inline const Expr *read_through(const Call *call, Tensor *tensor,
                                       const Expr *const *position) {
    return build_read_through(call->builder, tensor, position);
}

// SHAPE(call, a, b) has the sizes a and b.
#define SHAPE(call, ...)                                                    \
    shape_of((call)->graph, (int)COUNT_OF(((const Expr *[]){__VA_ARGS__})), \
             (const Expr *[]){__VA_ARGS__})
// READ(call, tensor, i, j) is the element at i and j.
#define READ(call, tensor, ...) build_read((call)->builder, (tensor), (const Expr *[]){__VA_ARGS__})
// It lasts as long as the block that it is written in.
#define TENSORS(...) \
    ((TensorList){(Tensor *[]){__VA_ARGS__}, (int)COUNT_OF(((Tensor *[]){__VA_ARGS__}))})
// Entry `position` of the list, as a chain of selects.
const Expr *pick_entry(ExprPool *pool, ExprList entries, const Expr *position);

Shape shape_join(const Call *call, Shape a, Shape b);
// With a new dimension at `axis`.
Shape shape_insert(const Call *call, Shape shape, int axis, const Expr *size);
