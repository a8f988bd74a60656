// Finds the smallest integer keys of each row along the last axis.
#pragma once

#include "compiler/import/decompose/builder.h"

// The positions of the `count` smallest as i32, the smallest first. Equal keys keep their order.
Tensor *build_smallest_positions(Builder *builder, Tensor *keys, const Expr *count);
// The largest of the `count` smallest keys, in a last axis of 1.
Tensor *build_nth_smallest(Builder *builder, Tensor *keys, const Expr *count);
// The smallest of each `group` neighbours.
Tensor *build_group_minima(Builder *builder, Tensor *keys, int64_t group);
