// Attention, over tensors whose axes are batch, head, time and feature.
#pragma once

#include "compiler/import/onnx/call.h"

typedef struct {
    Tensor *query, *key, *value; // a run of query heads may share one head of keys and values
    // These are over the indices of attention_scores' shape, and may be NULL. A row that has no
    // score above -infinity gives zeros.
    const Expr *bias;
    const Expr *allowed;
    // Set by attention_run: the scores as scaled, as capped, as masked, and after the softmax.
    Tensor *stages[4];
} Attention;

// Batch, head, query and key.
Shape attention_scores(const Call *call, const Attention *attention);
// Takes the attributes scale and softcap from the call.
Tensor *attention_run(const Call *call, Attention *attention);

// From and to batch, time and the features of all heads. One of rank 4 is split already.
Tensor *attention_split_heads(const Call *call, Tensor *tensor, int64_t heads);
Tensor *attention_join_heads(const Call *call, Tensor *tensor);
// `past` may be NULL.
Tensor *attention_after_past(const Call *call, Tensor *past, Tensor *tensor);
