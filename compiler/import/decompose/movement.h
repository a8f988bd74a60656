// Operations that only move elements about. Each takes the parts of a complex array one at a time.
#pragma once

#include "compiler/import/decompose/builder.h"

// Dimension N of the tensor becomes dimension axes[N] of the result, and stretches if it is 1.
Tensor *build_broadcast(Builder *builder, Tensor *tensor, Shape shape, Integers axes);
Tensor *build_reshape(Builder *builder, Tensor *tensor, Shape shape);
// Dimension N of the result is dimension order[N] of the tensor.
Tensor *build_transpose(Builder *builder, Tensor *tensor, Integers order);
Tensor *build_reverse(Builder *builder, Tensor *tensor, Integers axes);
// `strides` may be NULL.
Tensor *build_slice(Builder *builder, Tensor *tensor, Shape shape, const Expr *const *starts,
                    const Expr *const *strides);
// Repeats the whole tensor, so many times along each dimension.
Tensor *build_tile(Builder *builder, Tensor *tensor, Shape counts);
Tensor *build_concatenate(Builder *builder, TensorList tensors, int axis);

// Along one dimension. `low` and `high` may be negative.
typedef struct {
    const Expr *low, *high;
    const Expr *spacing; // from one element to the next: 1 more than the padding between them
} Padding;

// Returns the tensor itself if nothing changes.
Tensor *build_pad(Builder *builder, Tensor *tensor, const Padding *padding, const Expr *value);
// How far `count` elements reach when they are `spacing` apart.
const Expr *build_spread_size(Builder *builder, const Expr *count, const Expr *spacing);

// Reads the same bytes as another real type. Where the widths differ, the last dimension of the
// narrower tensor holds the parts of each wider element, the least significant first.
Tensor *build_bitcast(Builder *builder, Tensor *tensor, ElementType type);
