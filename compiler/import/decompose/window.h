// Windows that slide over a tensor, and what combines their elements.
#pragma once

#include "compiler/import/decompose/combiner.h"
#include "compiler/import/decompose/movement.h"

// How a window slides along one dimension.
typedef struct {
    const Expr *size, *stride, *dilation;
    Padding padding;
} Window;

// A window of one element that visits each element once.
Window build_unit_window(Builder *builder);
// How many places the window takes along a dimension that has been padded to `size`.
const Expr *build_window_count(Builder *builder, const Window *window, const Expr *size);
// Where element `step` of window number `index` lies, after padding.
const Expr *build_window_position(Builder *builder, const Window *window, const Expr *index,
                                  const Expr *step);
// `windows` has an entry for each dimension.
Tensor *build_window_padding(Builder *builder, Tensor *tensor, const Window *windows,
                             const Expr *value);
// The padding holds the initial values.
TensorList build_reduce_window(Builder *builder, TensorList tensors, const Window *windows,
                               Combiner combiner, ExprList initial);
// Each window of `tensors` picks an element: `keeps` says whether the states stay ahead of the
// items. The result starts as `initial`, and combines that window's element of `sources` there.
TensorList build_select_and_scatter(Builder *builder, TensorList tensors, TensorList sources,
                                    const Window *windows, const Expr *keeps, Combiner combiner,
                                    ExprList initial);
