// NumPy's broadcasting over sizes that may be dynamic, and shorthands for writing elements.
#pragma once

#include "compiler/import/onnx/call.h"

// These use the variable `pool`.
#define SIZE(value) expr_size(pool, (value))
#define CONVERT(type, a) expr_convert(pool, (type), (a))
// 16-bit floats as f32, so that a formula of many steps rounds once.
#define WIDEN(a) broadcast_widen(pool, (a))

static inline const Expr *broadcast_widen(ExprPool *pool, const Expr *a) {
    return expr_convert(pool, element_widened(a->type), a);
}

const Expr *broadcast_sizes(const Call *call, const Expr *a, const Expr *b);
Shape broadcast_shapes(const Call *call, Shape a, Shape b);
// The element that stands at `position` of `domain`, whose last dimensions are the tensor's.
const Expr *broadcast_read_at(const Call *call, Tensor *tensor, Shape domain,
                              const Expr *const *position);
// The same, at the domain's own indices.
const Expr *broadcast_read(const Call *call, Tensor *tensor, Shape domain);
// The same, widened, for a tensor of rank 1 that runs along `axis`.
const Expr *broadcast_read_along(const Call *call, Tensor *vector, Shape domain, int axis);
Tensor *broadcast_to(const Call *call, Tensor *tensor, Shape domain);
// The tensor with a binary `op` applied to it and to `other`, unless that is NULL.
Tensor *broadcast_apply(const Call *call, Op op, Tensor *tensor, Tensor *other);

// A size as a scalar of type i64.
Tensor *size_as_tensor(const Call *call, const Expr *size);
// A tensor's element at its own indices.
const Expr *own_element(const Call *call, Tensor *tensor);
// A read of a map's result, as the expression that the map computes there.
const Expr *read_through(const Call *call, Tensor *tensor, const Expr *const *position);
// SHAPE(call, a, b) has the sizes a and b.
#define SHAPE(call, ...)                                                    \
    shape_of((call)->graph, (int)COUNT_OF(((const Expr *[]){__VA_ARGS__})), \
             (const Expr *[]){__VA_ARGS__})
// READ(call, tensor, i, j) is the element at i and j.
#define READ(call, tensor, ...) build_read((call)->builder, (tensor), (const Expr *[]){__VA_ARGS__})
#define INTEGERS(...) \
    ((Integers){(int64_t[]){__VA_ARGS__}, (int)COUNT_OF(((int64_t[]){__VA_ARGS__}))})

// Entry `position` of the list, as a chain of selects.
const Expr *pick_entry(ExprPool *pool, ExprList entries, const Expr *position);
// The integers from `first` up to `end`.
Integers integers_range(Arena *arena, int first, int end);
Shape shape_part(Shape shape, int first, int end);
Shape shape_join(const Call *call, Shape a, Shape b);
// With a new dimension at `axis`.
Shape shape_insert(const Call *call, Shape shape, int axis, const Expr *size);
