// What matrix products and convolutions share: their operands may be quantised.
#pragma once

#include "compiler/import/onnx/call.h"

typedef struct {
    // Returns a fold's own result, of this type. `padding` stands around `lhs`, where it has any.
    Tensor *(*build)(const Call *call, Tensor *lhs, Tensor *rhs, const Expr *padding,
                     ElementType type);
    int feature_axis; // of `rhs`: the one whose elements may each have a scale; or -1
    int axes_after;   // how many axes of the result follow that one
} Product;

// The sums of (lhs - lhs_zero) * (rhs - rhs_zero), in i32. The zero points may be NULL. That of
// `lhs` is broadcast to the result, and so is that of `rhs` unless it is a vector along the
// features.
Tensor *product_of_integers(const Call *call, const Product *product, Tensor *lhs, Tensor *lhs_zero,
                            Tensor *rhs, Tensor *rhs_zero);
// A vector along the features, or a single number, shaped to be broadcast to the result.
Tensor *product_per_feature(const Call *call, const Product *product, Tensor *tensor);
// In integers where both values were dequantised from 8 bits. 16-bit floats come out widened.
Tensor *product_of_values(const Call *call, const Product *product, const OnnxValue *lhs,
                          const OnnxValue *rhs);

// As NumPy's matmul, with the right operand of this rank.
Product product_of_matrices(int rhs_rank);
// As the operator Conv, with the call's attributes, for operands of this rank.
Product product_of_windows(int rank);
