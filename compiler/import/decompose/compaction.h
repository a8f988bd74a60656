// Finds the flags of a vector that are set. Their number is read back.
#pragma once

#include "compiler/import/decompose/builder.h"

// Both hold i32.
typedef struct {
    Tensor *positions; // of the flags that are set
    Tensor *ranks;     // for each flag, how many are set up to it, less 1
} Kept;

// `flags` are i1, and fewer than 2^31.
Kept build_compaction(Builder *builder, Tensor *flags);
// The i32 numbers from 0 up to `count`.
Tensor *build_counting(Builder *builder, const Expr *count);
