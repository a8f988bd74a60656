// Reductions, scans and scatters work on several real tensors of one shape at once. A combiner has
// an expression for each of them, which makes the next state from the OP_STATEs and OP_ITEMs of all
// of them. Its types are those of the results.
#pragma once

#include "compiler/import/decompose/builder.h"

typedef ExprList Combiner;

// The value that leaves others unchanged in a sum, product or extreme, or in `and` or `or` of i1.
const Expr *reduction_identity(ExprPool *pool, Op op, ElementType type);
// The combiner that applies a binary `op` to each of `count` values of one type.
Combiner build_combiner(Builder *builder, Op op, ElementType type, int count);
// Applies it.
ExprList build_combine(Builder *builder, Combiner combiner, ExprList states, ExprList items);
// Whether each state only meets its own item, in an operation whose order is free.
bool combiner_is_plain(Builder *builder, Combiner combiner);
// The same combiner, with its plain sums of 16-bit floats in f32.
Combiner combiner_widened(Builder *builder, Combiner combiner);

// An OP_STATE or OP_ITEM for each of `like`, of its type.
ExprList combiner_leaves(Builder *builder, Op op, ExprList like);
ExprList build_convert_each(Builder *builder, ExprList values, ExprList like);
ExprList build_select_each(Builder *builder, const Expr *condition, ExprList a, ExprList b);
