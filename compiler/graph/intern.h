// The inside of an ExprPool, for the files that implement expr.h.
#pragma once

#include "compiler/graph/expr.h"

// What one walk over expressions knows about one of them.
typedef struct {
    int epoch;
    const Expr *result;
} Mark;

// With the hash beside it, a search touches only the expression that it finds.
typedef struct {
    uint64_t hash;
    const Expr *expr;
} Slot;

struct ExprPool {
    Arena *arena;
    Slot *table; // open addressing; the capacity is a power of two
    size_t capacity;
    LIST(Mark) marks; // by id
    int epoch;
};

// The one expression like `model` with these operands, which is not simplified. Of the model, only
// op, type, count, value and tensor count, and the bounds and typical value of a symbol.
const Expr *intern(ExprPool *pool, Expr model, const Expr *const *operands);
const Expr *intern_binary(ExprPool *pool, Op op, ElementType type, const Expr *a, const Expr *b);
