// Reductions, over whole dimensions or over windows, and scans.
//
// They work on several real tensors of one shape at once. A combiner has an expression for each of
// them, which makes the next state from the OP_STATEs and OP_ITEMs of all of them. Its types are
// those of the results.
#pragma once

#include "compiler/import/decompose/movement.h"

typedef ExprList Combiner;

// The value that `op` leaves others unchanged with.
const Expr *reduction_identity(ExprPool *pool, Op op, ElementType type);
// The combiner that applies a binary `op` to each of `count` values of one type.
Combiner build_combiner(Builder *builder, Op op, ElementType type, int count);
// Applies it.
ExprList build_combine(Builder *builder, Combiner combiner, ExprList states, ExprList items);

// One node that combines `items` over `steps`. Sums of 16-bit floats are kept in f32.
TensorList build_fold(Builder *builder, Shape domain, Shape steps, Combiner combiner,
                      ExprList initial, ExprList items);
Array build_sum(Builder *builder, Shape domain, Shape steps, Number item);
TensorList build_reduce(Builder *builder, TensorList tensors, Integers axes, Combiner combiner,
                        ExprList initial);
// Each element becomes the combination of all up to it, from the start or from the end.
TensorList build_scan(Builder *builder, TensorList tensors, int axis, bool backward,
                      Combiner combiner, ExprList identity);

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
