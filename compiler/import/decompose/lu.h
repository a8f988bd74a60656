// LU factorization with partial pivoting, of the matrices that are an array's last two dimensions.
#pragma once

#include "compiler/import/decompose/builder.h"

typedef struct {
    // U, and below its diagonal L, whose own diagonal is 1. A pivot of 0 divides nothing.
    Array factors;
    Tensor *pivots; // for each step, as i32: the row that changed places with the step's own
    Tensor *order;  // for each row of L U, as i32: the row of the matrix that it equals
} Factorization;

// It works in at least 32 bits, and the factors have that type.
Factorization build_lu(Builder *builder, Array matrix);
// These take square matrices of floats, and give at least 32 bits too.
Tensor *build_determinant(Builder *builder, Tensor *matrix);
Tensor *build_inverse(Builder *builder, Tensor *matrix);
