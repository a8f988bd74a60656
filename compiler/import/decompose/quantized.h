// Quantised tensors, and products of integers with zero points.
#pragma once

#include "compiler/graph/block_format.h"
#include "compiler/import/decompose/builder.h"

// The floats (codes - zero) * scale.
typedef struct {
    // NULL where the codes are plain elements, of whose type nothing more is to be said.
    const BlockFormat *format;
    Tensor *codes, *scale;
    Tensor *zero;  // NULL: the format's, or else 0
    int axis;      // that the scale varies along; -1 if it is one number
    int64_t block; // how many elements along it share a scale; 0 if the scale is a vector
} Quantized;

// Code number `address` of those that `bytes`, a ui8 tensor, holds along its last axis, the least
// significant bits first. `position` is over its other axes.
const Expr *build_unpack(Builder *builder, Tensor *bytes, const Expr *const *position,
                         const Expr *address, const BlockFormat *format);
// The scale or the zero point of the element at the indices of `data`.
const Expr *quantized_parameter(Builder *builder, const Quantized *form, Tensor *parameter,
                                Shape data);
// It works in the scale's type, or in f32 if that is narrower, and rounds to `type`.
Tensor *build_dequantize(Builder *builder, const Quantized *form, ElementType type);
// To int8 along the last axis, which is padded with zeros to whole blocks. Each block's largest
// magnitude becomes 127.
Quantized build_quantize_blocks(Builder *builder, Tensor *floats, int64_t block);

// Rows of blocks, in a format that keeps its scales among its codes.
typedef struct {
    const BlockFormat *format;
    Tensor *bytes; // ui8, of [rows, bytes]
    // The other numbers of BlockNumbers, which a device unpacks once, or NULL: [rows, blocks] of
    // 16-bit floats, and [rows, groups] of bytes.
    Tensor *scale, *minimum, *scales, *minimums;
} Blocks;

Blocks build_blocks(Builder *builder, Tensor *bytes, const BlockFormat *format);
// The f32 at a place in a row.
const Expr *blocks_element(Builder *builder, const Blocks *blocks, const Expr *row,
                           const Expr *place);

// A matrix product or a convolution, less its operands.
typedef struct {
    const void *context;
    // Returns a fold's own result, of this type. `padding` stands around `lhs`, where it has any.
    Tensor *(*build)(const void *context, Tensor *lhs, Tensor *rhs, const Expr *padding,
                     ElementType type);
    // A zero point's element at the indices of the result.
    const Expr *(*read_zero)(const void *context, Tensor *zero, Shape result);
} IntegerProduct;

// The sums of (lhs - lhs_zero) * (rhs - rhs_zero), in i32. The fold multiplies the operands as they
// are stored, and the zero points come in afterwards. They may be NULL. Where `lhs` is padded, its
// zero point must have rank 0.
Tensor *build_integer_product(Builder *builder, const IntegerProduct *product, Tensor *lhs,
                              Tensor *lhs_zero, Tensor *rhs, Tensor *rhs_zero);
