// Finds out, in each call, whether an image is fit for Winograd's method, which mixes the pixels of
// a patch: a NaN spoils all of it, and a huge number leaves its rounding error all over it.
#pragma once

#include "compiler/passes/passes.h"

// Adds the nodes that look at the image, and returns a size that is 1 if it has outliers, or else
// 0. Bit N of `channel_axes` is set if axis N runs within a pixel.
const Expr *add_outlier_test(Graph *graph, Tensor *image, uint32_t channel_axes);
