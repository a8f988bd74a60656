// Affine maps, such as `affine_map<(d0, d1)[s0] -> (d0 * 2 + s0, d1)>`.
#pragma once

#include "compiler/import/mlir/dialect.h"

typedef enum {
    AFFINE_CONSTANT,
    AFFINE_ARGUMENT, // the dimensions count from 0, and the symbols follow them
    AFFINE_ADD,
    AFFINE_MULTIPLY,
    AFFINE_FLOOR_DIVIDE,
    AFFINE_CEIL_DIVIDE,
    AFFINE_REMAINDER,
} AffineKind;

typedef struct Affine Affine;

struct Affine {
    AffineKind kind;
    int64_t value;
    const Affine *left, *right;
};

struct AffineMap {
    int argument_count;
    LIST(const Affine *) results;
};

const Affine *affine_leaf(Arena *arena, AffineKind kind, int64_t value);
const Affine *affine_pair(Arena *arena, AffineKind kind, const Affine *left, const Affine *right);
// What follows the keyword `affine_map`.
Attribute *parse_affine_map(Parser *parser);
// The map's results, for arguments of type index.
const Expr **affine_apply(ExprPool *pool, const AffineMap *map, const Expr *const *arguments);
