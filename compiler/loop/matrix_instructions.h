// The table of matrix instructions, for every target. Each adds the product of a matrix of `rows`
// by `depth` and one of `depth` by `columns` to their sums.
#pragma once

#include "artifacts/target.h"
#include "base/element.h"

typedef enum {
    // One row. Each 32-bit lane of a vector is a column, which holds `depth` elements of the right
    // matrix side by side. Sums of 16 bits take half of those each, and are two to a lane.
    MATRIX_IN_LANES,
    // Two rows and two columns. Each operand is a vector with the `depth` elements of one and then
    // those of the other, and a vector of sums has the first row's two and then the second's.
    MATRIX_IN_PAIRS,
    // One row and one column, each in a word of one invocation.
    MATRIX_IN_WORDS,
    // A subgroup holds each matrix, in a layout of the driver's own.
    MATRIX_IN_SUBGROUP,
} MatrixHolder;

typedef struct {
    const char *name; // the manufacturer's
    MatrixHolder holder;
    int rows, columns, depth; // columns: 0 for all the lanes of a vector
    ElementType left, right, sum;
    // Which targets have it: those of a family from a level on, with these features.
    TargetFamily family;
    int level;
    uint64_t features;
} MatrixInstruction;

// The first, and so the fastest, that the target has for these types. NULL if it has none.
const MatrixInstruction *matrix_instruction_find(const Target *target, ElementType left,
                                                 ElementType right, ElementType sum);
// The same for one holder, and factors of one type. Integers are summed in i32, and floats in f32.
const MatrixInstruction *matrix_instruction_held(const Target *target, MatrixHolder holder,
                                                 ElementType factors);
// The one that works in pairs, for bytes of these types. matrix_instruction_find returns none such.
const MatrixInstruction *matrix_instruction_in_pairs(const Target *target, ElementType left,
                                                     ElementType right);
