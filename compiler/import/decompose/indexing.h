// Reads and writes at positions that come from data.
#pragma once

#include "compiler/import/decompose/combiner.h"

// `starts` are integers of any type, and are clamped so that the slice lies inside the tensor.
Tensor *build_dynamic_slice(Builder *builder, Tensor *tensor, const Expr *const *starts,
                            Shape sizes);
Tensor *build_update_slice(Builder *builder, Tensor *tensor, Tensor *update,
                           const Expr *const *starts);
// A scatter into `tensors` with no guard. The caller gives it its domain and steps.
Node *build_scatter_node(Builder *builder, TensorList tensors, const Expr *const *position,
                         ExprList values);
// Writes `update` at `position`, which is over its indices and never the same for two of them.
Tensor *build_place(Builder *builder, Tensor *tensor, Tensor *update, const Expr *const *position);

// How a tensor of slices, which a gather makes and a scatter takes, relates to the operand and to
// a tensor of start indices.
typedef struct {
    Integers window_axes;      // of the slices: those that run through one slice, in order
    Integers collapsed_axes;   // of the operand: where a slice has size 1, and no axis
    Integers batch_axes;       // of the operand: each goes in step with one of the next
    Integers index_batch_axes; // of the indices
    Integers start_axes; // of the operand: what each entry of an index vector is a start along
    int64_t vector_axis; // of the indices; their rank, if a vector has one entry and no axis
} SliceMap;

// The axes of the operand that `window_axes` run along.
Integers slice_map_sliced_axes(Arena *arena, const SliceMap *map, int operand_rank);

// `sizes` is that of a slice, with an entry for each axis of the operand. Starts are clamped.
Tensor *build_gather(Builder *builder, Tensor *tensor, Tensor *indices, const SliceMap *map,
                     Shape sizes);
// Combines each element of `updates` into `tensors`, in order, and skips those that fall outside.
// `unique` promises that no two meet.
TensorList build_scatter(Builder *builder, TensorList tensors, Tensor *indices, TensorList updates,
                         const SliceMap *map, Combiner combiner, bool unique);
