// Softmax, in at least 32 bits. Its results have that type too.
#pragma once

#include "compiler/import/decompose/builder.h"

// Formats round differently, and differ on a row that is -infinity throughout.
typedef enum {
    SOFTMAX_DIVIDES,    // each power by their sum; such a row gives NaN
    SOFTMAX_MULTIPLIES, // by the sum's reciprocal; such a row gives NaN
    SOFTMAX_GUARDED,    // multiplies, and such a row gives zeros
} SoftmaxForm;

// A row is all that lies along `axes`.
Tensor *build_softmax(Builder *builder, Tensor *input, Integers axes, SoftmaxForm form);
// Along the last axis, where each row has one more score that takes its share and gives nothing.
// `sink` is that score, over the indices of the other axes.
Tensor *build_softmax_with_sink(Builder *builder, Tensor *input, const Expr *sink);
Tensor *build_log_softmax(Builder *builder, Tensor *input, Integers axes);
