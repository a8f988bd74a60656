// Attention and experts, less their norms and residuals. They take and give f32 of
// [batch, length, features].
#pragma once

#include "compiler/import/language/assembly.h"

// Sets the assembly's angles from its starts. `is_long` has an i1 for each sequence, or is NULL.
void layer_prepare_angles(Assembly *assembly, const Expr *length, Tensor *is_long);
// Returns the heads side by side, before their projection. `caches` are the keys and the values,
// which it replaces by those that have the new tokens too.
Tensor *layer_attention(Assembly *assembly, Tensor *hidden, Tensor **caches);
// A mixture of feed-forward networks.
Tensor *layer_experts(Assembly *assembly, Tensor *hidden);
