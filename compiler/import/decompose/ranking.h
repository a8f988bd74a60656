// Orders integer keys along their last axis. Equal keys keep their order. Both functions give the
// positions that the keys had, as i32.
#pragma once

#include "compiler/import/decompose/builder.h"

// The least number of doublings that take 1 to `size` or past it.
const Expr *build_ceiling_log2(Builder *builder, const Expr *size);
// All of them, the smallest key first.
Tensor *build_ascending_positions(Builder *builder, Tensor *keys);
// Those of the `count` smallest.
Tensor *build_smallest_positions(Builder *builder, Tensor *keys, const Expr *count);
