// Turns a block that computes with single numbers, such as the body of a reduction, into
// expressions.
#pragma once

#include "compiler/import/decompose/builder.h"

// Appends an expression for each of the block's yields to `results`, with `arguments` in place of
// its parameters. Its weights move to the current block. Returns false if a yield needs more than
// maps.
bool build_inline(Builder *builder, const Block *block, ExprList arguments, ExprList *results);
