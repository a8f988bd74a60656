// Turns the integer arithmetic that a program does on shapes into size expressions.
#pragma once

#include "compiler/import/decompose/builder.h"

// The element of a tensor at a row-major address, as an expression of its own type over symbols.
// NULL if it depends on data.
const Expr *build_known_element(Builder *builder, Tensor *tensor, int64_t address);
// The element of an integer or i1 tensor at a row-major address, as an expression over symbols of
// type index or i1. NULL if it depends on data, or if the arithmetic might wrap.
const Expr *build_known_value(Builder *builder, Tensor *tensor, int64_t address);
// The same element, where it is a size or an offset: such arithmetic is taken not to wrap. If it
// depends on data, the plan reads it back.
const Expr *build_size_value(Builder *builder, Tensor *tensor, int64_t address);
// As that, but NULL where it would be read back.
const Expr *build_known_size(Builder *builder, Tensor *tensor, int64_t address);
// The same for an integer expression. NULL unless it is over symbols alone.
const Expr *build_as_size(Builder *builder, const Expr *integer);
// Always reads it back, as an index.
const Expr *build_read_back(Builder *builder, Tensor *tensor, int64_t address);
// Reads back a tensor of one element, which the caller knows to be a valid size.
const Expr *build_read_count(Builder *builder, Tensor *count);
// An integer scalar as an index: over symbols where it can be, and otherwise a read of it.
const Expr *build_position_value(Builder *builder, Tensor *scalar);
// The same value, with the integer arithmetic that it does on positions done in type index, where
// the passes can see through it.
const Expr *build_lift_positions(Builder *builder, const Expr *value);
// All the elements of a tensor of static shape, as build_size_value gives them.
ExprList build_size_values(Builder *builder, Tensor *tensor);
// Checks that a value can be the size of a dimension, and returns it with bounds that say so.
const Expr *build_valid_size(Builder *builder, const Expr *size);
Shape build_valid_shape(Builder *builder, ExprList sizes);
// The shape that a tensor of rank 1 describes.
Shape build_shape_value(Builder *builder, Tensor *tensor);
