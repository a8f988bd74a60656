// A tied embedding is both multiplied by and looked up in. Where a back end has packed it for the
// product, the look-ups read that copy too, so that a device holds the weights once.
#pragma once

#include "compiler/passes/passes.h"

// The same element of a weight in two forms. Index 0 is its column, and index 1 its step.
typedef struct {
    int64_t columns, steps;
    const Expr *raw, *packed;
} PackedMatrix;

typedef LIST(PackedMatrix) PackedMatrices;

// Notes a part of a product's right factor before and after packing, if it is a matrix of weights.
// Both nodes have their columns last, and take the steps in the same order.
void note_packed_matrix(Graph *graph, const Node *before, const Expr *raw, const Node *after,
                        const Expr *packed, PackedMatrices *matrices);
// Has each flattened node that looks up a column of one of these read its packed form. It repeats
// the packing before that node, for pass_initializers to share.
void redirect_look_ups(Graph *graph, PackedMatrices matrices);
