#include "compiler/cpu/passes/winograd_transforms.h"

#include <assert.h>

// From interpolation at 0, 1, -1 and infinity, and for the second also at 2 and -2.
const Method WINOGRAD_METHODS[] = {
    {{4, 4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
     {4, 3, {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}},
     {2, 4, {{1, 1, 1, 0}, {0, 1, -1, -1}}},
     5,
     ELEMENT_F32},
    {{6,
      6,
      {{4, 0, -5, 0, 1, 0},
       {0, -4, -4, 1, 1, 0},
       {0, 4, -4, -1, 1, 0},
       {0, -2, -1, 2, 1, 0},
       {0, 2, -1, -2, 1, 0},
       {0, 4, 0, -5, 0, 1}}},
     {6,
      3,
      {{1 / 4.0, 0, 0},
       {-1 / 6.0, -1 / 6.0, -1 / 6.0},
       {-1 / 6.0, 1 / 6.0, -1 / 6.0},
       {1 / 24.0, 1 / 12.0, 1 / 6.0},
       {1 / 24.0, -1 / 12.0, 1 / 6.0},
       {0, 0, 1}}},
     {4, 6, {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}},
     12,
     ELEMENT_F32},
    {{4, 4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
     {4, 3, {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}},
     {2, 4, {{1, 1, 1, 0}, {0, 1, -1, -1}}},
     4,
     ELEMENT_I16,
     2},
    {{0}},
};

static const Expr *combine(ExprPool *pool, const double *weights, const Expr *const *terms,
                           int count) {
    assert(count > 0 && count <= MAX_PATCH);
    const Expr *sum = NULL;
    for (int i = count - 1; i >= 0; i--) {
        if (weights[i] == -1 && sum) {
            sum = expr_subtract(pool, sum, terms[i]);
        } else if (weights[i] != 0) {
            const Expr *term =
                expr_multiply(pool, terms[i], expr_float(pool, terms[i]->type, weights[i]));
            sum = sum ? expr_add(pool, sum, term) : term;
        }
    }
    return sum;
}

// Element `row` of the matrix times a vector. A schedule unrolls the rows, and so drops the
// selects.
static const Expr *multiply(ExprPool *pool, const Matrix *matrix, const Expr *row,
                            const Expr *const *vector) {
    assert(matrix->rows > 0 && matrix->rows <= MAX_PATCH);
    const Expr *result = NULL;
    for (int i = matrix->rows - 1; i >= 0; i--) {
        const Expr *sum = combine(pool, matrix->entries[i], vector, matrix->columns);
        const Expr *chosen = expr_binary(pool, OP_EQUAL, row, expr_size(pool, i));
        result = result ? expr_select(pool, chosen, sum, result) : sum;
    }
    return result;
}

const Expr *winograd_transform(ExprPool *pool, const Matrix *matrix, const Expr *const at[2],
                               const Expr *patch, const int windows[2]) {
    const Expr *rows[MAX_PATCH];
    for (int i = 0; i < matrix->columns; i++) {
        const Expr *row[MAX_PATCH];
        for (int j = 0; j < matrix->columns; j++) {
            const Expr *steps[WINDOW] = {0};
            steps[windows[0]] = expr_size(pool, i);
            steps[windows[1]] = expr_size(pool, j);
            row[j] = expr_substitute(pool, patch, (Bindings){.steps = steps});
        }
        rows[i] = multiply(pool, matrix, at[1], row);
    }
    return multiply(pool, matrix, at[0], rows);
}
