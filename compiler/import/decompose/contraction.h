// Sums of products: matrix products in any arrangement, and convolutions.
#pragma once

#include "compiler/import/decompose/window.h"

// In the manner of einsum: each dimension of the operands has a label, and those whose label is not
// among the result's are summed over. `type` is the result's element, which may be complex.
Array build_contraction(Builder *builder, Array lhs, Integers lhs_labels, Array rhs,
                        Integers rhs_labels, Integers result_labels, ElementType type);

// Which dimension of a tensor plays which part. In a kernel, `batch` is that of the output
// features.
typedef struct {
    int64_t batch, feature;
    Integers spatial;
} Layout;

typedef struct {
    Layout input, kernel, output;
    Window *windows;   // for each spatial dimension; their sizes come from the kernel
    Integers reversed; // likewise: whether the window is read backwards
    int64_t feature_groups, batch_groups;
    const Expr *padding; // the value around a real input; NULL for 0
} Convolution;

Array build_convolution(Builder *builder, Array input, Array kernel, const Convolution *convolution,
                        ElementType type);
