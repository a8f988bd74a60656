// Rotary embeddings, over tensors whose axes are batch, head, time and feature.
#pragma once

#include "compiler/import/onnx/call.h"

// Rotates the first pairs of features, as many as the tables have columns. Their rows are picked by
// `positions`, which is broadcast to batch and time; if it is NULL, they have those axes instead.
Tensor *rotary_apply(const Call *call, Tensor *tensor, Tensor *cosines, Tensor *sines,
                     Tensor *positions, bool interleaved);
