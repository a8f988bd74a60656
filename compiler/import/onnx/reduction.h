// Operators that combine the elements along some axes.
#pragma once

#include "compiler/import/decompose/combiner.h"
#include "compiler/import/onnx/call.h"

// A shape, seen as rows that run along some of its axes.
typedef struct {
    Shape whole;
    Shape rows; // the same, with 1 along those axes
    Shape steps;
    const Expr *length;  // of a row
    const Expr **inside; // the position in `whole`, over the indices of `rows` and the steps
    const Expr **row;    // the position in `rows`, over the indices of either shape
    Integers axes;
} Rows;

Rows rows_along(const Call *call, Shape shape, Integers axes);
// The element at the current step, and the one for the current row. Both are widened.
const Expr *rows_item(const Call *call, const Rows *rows, Tensor *tensor);
const Expr *rows_read(const Call *call, const Rows *rows, Tensor *per_row);
// Folds `item` over each row, with add, multiply, maximum or minimum.
Tensor *rows_fold(const Call *call, const Rows *rows, Op op, const Expr *item);
Tensor *rows_mean(const Call *call, const Rows *rows, const Expr *item);
// The number within its row of the first or last of the largest (OP_MAXIMUM) or smallest items.
Tensor *rows_find(const Call *call, const Rows *rows, Op op, const Expr *item, bool last);
