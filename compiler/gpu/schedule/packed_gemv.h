// The steps of a matrix-vector product whose weights pass_pack_weights packed. An invocation takes
// four columns, so each 128 bits of weights are one load, and share their loads of the vector.
#pragma once

#include "compiler/schedule/lower.h"

// The address of the words that a stage's first packed fold reads, or NULL if it has none.
const Expr *packed_gemv_address(ExprPool *pool, const Node *stage);
// A fold's item, combined over `lane`, which runs along the steps. Another lane, along the columns,
// is that of the result.
Value packed_gemv_item(Lowering *lowering, Op op, const Expr *item, const Expr *lane);
