// Linear algebra on triangular matrices, which are the last two dimensions of an array.
#pragma once

#include "compiler/import/decompose/builder.h"

// The Cholesky factor, from that triangle of the matrix alone. Its other triangle is zero.
Array build_cholesky(Builder *builder, Array matrix, bool lower);

// Solves op(a) x = b, or x op(a) = b, where op may transpose and conjugate.
typedef struct {
    bool left_side, lower, unit_diagonal, transposed, conjugated;
} TriangularSystem;

Array build_triangular_solve(Builder *builder, Array a, Array b, TriangularSystem system);
