// The passes that only a GPU has. gpu/pipeline.c lists them in order.
#pragma once

#include "compiler/passes/passes.h"

// Stores the weights of matrix-vector products in the order that they stream best in.
Pass pass_gemv_layout;
// Fuses a preceding norm, and the other half of a gate, into matrix-vector products.
Pass pass_gemv_fusion;
// Shares out the steps of scatters that have few points.
Pass pass_scatter;
// Splits long reductions, so that many workgroups take part and none loops for long.
Pass pass_split_for_workgroups;
// Gives products of bytes signed ones on both sides.
Pass pass_signed_bytes;
// Packs quantised weights into words, for the products and the look-ups that read them.
Pass pass_pack_weights;
// Splits the nodes that have more operands than the target has bindings.
Pass pass_bindings;
// Takes very many ordered steps in several dispatches.
Pass pass_ordered_steps;
// Splits the reduction axis of contractions that have too few tiles.
Pass pass_split_k;
// Takes a dynamic few rows of matrix-vector products in blocks of a static size.
Pass pass_gemv_rows;
// Gives a kernel another way to take dynamic steps that turn out to be very many.
Pass pass_long_loops;

enum { GEMV_MOST_ROWS = 7 }; // more are tiled

// Which factor is the weights, or -1 if the node is no product of weights with a few vectors.
int gemv_weight_side(ExprPool *pool, const Node *node, const Expr *factors[2]);
// Adds a loop that runs the folds of a flattened node, which becomes a map of their results.
void fold_over_dispatches(Graph *graph, Node *node);
