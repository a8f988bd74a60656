#include "compiler/cpu/passes/winograd_transforms.h"

#include <assert.h>
#include <math.h>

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
    // At 0, 1, -1, 2, -1/2 and infinity, since only two of those are alike modulo 2. The results
    // come out 900 times too large.
    {{6,
      6,
      {{2, 3, -4, -3, 2, 0},
       {0, -2, -5, -1, 2, 0},
       {0, 2, 1, -5, 2, 0},
       {0, -1, -2, 1, 2, 0},
       {0, 2, -1, -2, 1, 0},
       {0, 2, 3, -4, -3, 2}}},
     {6, 3, {{15, 0, 0}, {-5, -5, -5}, {5, -5, 5}, {1, 2, 4}, {-4, 2, -1}, {0, 0, 15}}},
     {4, 6, {{1, 1, 1, 1, 8, 0}, {0, 1, -1, 2, -4, 0}, {0, 1, 1, 4, 2, 0}, {0, 1, -1, 8, -1, 1}}},
     10,
     ELEMENT_I16,
     2,
     2271560481U,
     true},
    {{0}},
};

// Integers have no multiply-add, so the terms whose weights are of one size share a product.
static const Expr *combine_integers(ExprPool *pool, const double *weights, const Expr *const *terms,
                                    int count) {
    const Expr *sums[2] = {0}; // what is added, and what is taken away
    uint32_t taken = 0;
    for (int i = 0; i < count; i++) {
        if (weights[i] == 0 || taken >> i & 1) {
            continue;
        }
        const Expr *group = terms[i];
        for (int j = i + 1; j < count; j++) {
            if (fabs(weights[j]) == fabs(weights[i])) {
                Op op = weights[j] == weights[i] ? OP_ADD : OP_SUBTRACT;
                group = expr_binary(pool, op, group, terms[j]);
                taken |= 1U << j;
            }
        }
        group = expr_multiply(pool, group, expr_float(pool, group->type, fabs(weights[i])));
        const Expr **sum = &sums[weights[i] < 0];
        *sum = *sum ? expr_add(pool, *sum, group) : group;
    }
    sums[0] = sums[0] ? sums[0] : expr_integer(pool, terms[0]->type, 0);
    return sums[1] ? expr_subtract(pool, sums[0], sums[1]) : sums[0];
}

static const Expr *combine(ExprPool *pool, const double *weights, const Expr *const *terms,
                           int count) {
    assert(count > 0 && count <= MAX_PATCH);
    if (!element_is_float(terms[0]->type)) {
        return combine_integers(pool, weights, terms, count);
    }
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
