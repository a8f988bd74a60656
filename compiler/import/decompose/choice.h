// A choice between two blocks, whose results may differ in their sizes and ranks.
#pragma once

#include "compiler/import/decompose/builder.h"

// Adds the case that runs blocks[1] if `taken` holds, and otherwise blocks[0]. They yield tensors
// of the same types. Each result has the larger rank, with dimensions of 1 at its end for the
// other. The first `symbols` symbols are those from before the blocks.
Node *build_choice(Builder *builder, const Expr *taken, Block *const blocks[2], int symbols);
// The size that is sizes[N] if block N of that case ran.
const Expr *build_chosen_size(Builder *builder, Node *choice, const Expr *const sizes[2],
                              int symbols);
// Whether a size has none but the first `symbols` symbols: those that were made before some point.
bool size_is_over(ExprPool *pool, const Expr *size, int symbols);
