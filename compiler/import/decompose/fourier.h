// Discrete Fourier transforms of any length, in n log n work.
#pragma once

#include "compiler/import/decompose/builder.h"

// Along `axis`, whose size is `length`. The input may be real, and the result is complex. The
// inverse divides by the length.
Array build_fourier(Builder *builder, Array array, int axis, const Expr *length, bool inverse);
// The first length / 2 + 1 entries of the transform of a real tensor.
Array build_real_fourier(Builder *builder, Tensor *tensor, int axis, int64_t length);
// From those entries back to the real tensor, which has this size.
Tensor *build_inverse_real_fourier(Builder *builder, Array array, int axis, const Expr *size);
