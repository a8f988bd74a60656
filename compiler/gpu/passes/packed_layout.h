// How a GPU holds quantised weights. A GEMV streams this layout and a GEMM reads it too, so a model
// holds its weights once for every number of rows.
//
// The words of four columns take turns, as [batch, columns / 4, words, 4], and so do their scales.
// Four neighbouring codes lie in the four bytes of a word, and the next four in the bits above
// those. So a shift and a mask give four signed bytes. Codes of 3, 5 or 6 bits are two such planes.
#pragma once

#include "compiler/passes/passes.h"

// Where an element of the weights lies.
typedef struct {
    const Expr *batch, *column, *step;
} Place;

// Weights, whatever dimensions the nodes that read them have.
typedef struct {
    Graph *graph;
    ExprPool *pool;
    int64_t batches, columns, steps;
    Place own; // indices 0 to 2, of no node
    // At those, a dequantised f32 or a signed byte as an i32.
    const Expr *element;
} WeightMatrix;

// Adds the nodes that pack the weights, and returns the same element at `place`, from those. Past
// the last column, that column repeats.
const Expr *packed_element(const WeightMatrix *matrix, Place place);
