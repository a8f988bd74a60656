// Recognises the folds that schedules treat specially.
#pragma once

#include "compiler/graph/graph.h"

// Where fold `number` of an unordered node is just `state OP item`, for an `op` that has an
// identity, returns that identity. Otherwise NULL.
const Expr *fold_identity(ExprPool *pool, const Node *node, int number, Op *op);
// Whether every fold of the node has an identity.
bool folds_are_simple(ExprPool *pool, const Node *node);
// Whether the node has one fold, which adds products. If so, these are the two factors.
bool fold_factors(const Node *node, const Expr *factors[2]);
// In a contraction with a tile, the first of the dimensions before the last along which the right
// factor does not change. Those are the rows, and the ones before them the batch.
int tile_first_row(const Node *node);
