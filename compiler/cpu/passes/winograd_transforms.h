// The matrices of Winograd's methods, and the expressions that apply them.
#pragma once

#include "compiler/graph/expr.h"

enum { MAX_PATCH = 6, WINDOW = 3 };

typedef struct {
    int rows, columns;
    double entries[MAX_PATCH][MAX_PATCH];
} Matrix;

typedef struct {
    Matrix input, filter, output;
    double transform_cycles; // for one patch of one channel, in or out
    // Of the transformed image and filter. In i16 they are exact for bytes, and the results come
    // out too large by 2^shift, and by an odd number if `inverse` is not 0: times that, it is 1 in
    // an i32.
    ElementType type;
    int shift;
    uint32_t inverse;
    bool needs_signed_filter; // or its transform would not fit
} Method;

// They end in {0}.
extern const Method WINOGRAD_METHODS[];

// Element `at` of M X M', where X is `patch` with steps `windows` running over its rows and
// columns.
const Expr *winograd_transform(ExprPool *pool, const Matrix *matrix, const Expr *const at[2],
                               const Expr *patch, const int windows[2]);
