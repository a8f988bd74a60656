// Checks that fail a call when an index is out of its range.
#pragma once

#include "compiler/import/decompose/builder.h"

typedef struct {
    const Expr *low, *high; // sizes: an index is at least the first, and below the second
    const char *message;    // in which {0} stands for an index that is not, and {1} for `shown`
    const Expr *shown;
} Bounds;

// Checks `index`, an integer over the indices of `domain`, at each of its points. That takes no
// kernel where the index is a small constant, or follows from sizes in a straight line.
void build_bounds_check(Builder *builder, Shape domain, const Expr *index, Bounds bounds);
// Fails the call unless a condition on data holds at each point of `domain`.
void build_data_check(Builder *builder, Shape domain, const Expr *holds, const char *message);
// The element, as an expression that reads no tensor, if views and ranges make it.
const Expr *build_computed_index(Builder *builder, const Expr *element);
// Whether it surely comes from inputs and weights by no op that has a check, as a gather and an
// integer division do. Its elements are then right even in a call that fails.
bool tensor_needs_no_check(Builder *builder, const Tensor *tensor);
