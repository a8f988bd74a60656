// Orders integer keys along their last axis, and searches what is in order.
#pragma once

#include "compiler/import/decompose/builder.h"

// The least number of doublings that take 1 to `size` or past it.
const Expr *build_ceiling_log2(Builder *builder, const Expr *size);
// The positions that the keys had as i32, the smallest key first. Equal keys keep their order.
Tensor *build_ascending_positions(Builder *builder, Tensor *keys);

// A search, at each point of a domain, for the largest i32 from 0 to `most` that passes a test.
typedef struct {
    Shape domain, steps;
    const Expr *most;
    const Expr *tried; // what the test is made of: 1 or more
} Bisection;

Bisection build_bisection(Builder *builder, Shape domain, const Expr *most);
// Where the test holds of a number, it must hold of all smaller ones.
Tensor *build_bisection_end(Builder *builder, const Bisection *search, const Expr *holds);
