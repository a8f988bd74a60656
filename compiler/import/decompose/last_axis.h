// Shorthands for the decompositions that work on each row along a tensor's last axis.
#pragma once

#include "compiler/import/decompose/builder.h"
#include "compiler/import/decompose/formula.h"

enum { WORD_BITS = 32 }; // of the i32 that flags are packed into

static inline const Expr *last_size(const Tensor *tensor) {
    return tensor->shape.dims[tensor->shape.rank - 1];
}

// The shape of `tensor` with another last size.
static inline Shape rows_of(Builder *builder, const Tensor *tensor, const Expr *size) {
    return build_shape_with(builder, tensor->shape, tensor->shape.rank - 1, size);
}

// The element at `place` of the row that `position` starts with.
static inline const Expr *in_row(Builder *builder, Tensor *tensor, const Expr *const *position,
                                 const Expr *place) {
    int axis = tensor->shape.rank - 1;
    place = expr_convert(builder->pool, ELEMENT_INDEX, place);
    return build_read(builder, tensor, build_position_with(builder, axis, position, axis, place));
}

// Past its end, a row goes on with the largest key.
static inline const Expr *padded_key(Builder *builder, Tensor *keys, const Expr *const *position,
                                     const Expr *place) {
    ExprPool *pool = builder->pool;
    int axis = keys->shape.rank - 1;
    const Expr *key = build_read_through(builder, keys,
                                         build_position_with(builder, axis, position, axis, place));
    return SELECT(LESS(place, last_size(keys)), key, CONSTANT(key, INFINITY));
}

// How many of a word's lowest `count` bits are set. Both are i32.
static inline const Expr *count_low_bits(ExprPool *pool, const Expr *word, const Expr *count) {
    return UNARY(POPULATION_COUNT, AND(word, NOT(BINARY(SHIFT_LEFT, CONSTANT(word, -1), count))));
}
