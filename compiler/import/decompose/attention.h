// Scaled dot-product attention, in the plain ops that the reference device runs. pass_attention
// makes one node of them, as it does of any other spelling.
#pragma once

#include "compiler/import/decompose/softmax.h"

typedef struct {
    // Of one rank. Their last axes are time and feature, and they agree on the others.
    Tensor *query, *key, *value;
    // These are over the indices of build_score_shape, and may be NULL.
    const Expr *bias;
    const Expr *allowed;
    const double *scale; // NULL: one over the root of the number of features
    double cap;          // if positive, tanh keeps the scaled scores within this
    SoftmaxForm softmax;
    const Expr *sink; // NULL, or as in build_softmax_with_sink
    // Set by build_attention: the scores as scaled, as capped, as masked, and after the softmax.
    // They are stored only if something reads them.
    Tensor *stages[4];
} AttentionOperands;

// The query's, with the keys as its last axis.
Shape build_score_shape(Builder *builder, const AttentionOperands *operands);
// It works in at least 32 bits, and gives the query's type.
Tensor *build_attention(Builder *builder, AttentionOperands *operands);
