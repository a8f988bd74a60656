// Attention, over tensors whose axes are batch, head, time and feature.
#pragma once

#include "compiler/import/decompose/attention.h"
#include "compiler/import/onnx/call.h"

// A run of query heads may share one head of keys and values. It takes the attributes scale and
// softcap from the call. A row that has no score above -infinity gives zeros.
Tensor *attention_run(const Call *call, AttentionOperands *attention);

// From and to batch, time and the features of all heads. One of rank 4 is split already.
Tensor *attention_split_heads(const Call *call, Tensor *tensor, int64_t heads);
Tensor *attention_join_heads(const Call *call, Tensor *tensor);
// `past` may be NULL.
Tensor *attention_after_past(const Call *call, Tensor *past, Tensor *tensor);
