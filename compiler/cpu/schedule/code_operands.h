// The right factor of a quantised tile, as the vectors that its multiplications take. They are
// unpacked from the words where they are used, or once for a group of tiles, into scratch.
#pragma once

#include "compiler/cpu/schedule/code_layout.h"
#include "compiler/cpu/schedule/microtile.h"

typedef enum { CODES_FROM_WORDS, CODES_TO_SCRATCH, CODES_FROM_SCRATCH } CodeWay;

// One run of a panel.
typedef struct {
    const Microtile *microtile;
    ExprPool *pool;
    Kernel *kernel;
    QuantizedElement left, right; // left: with no format where it is floats
    CodeLayout layout;
    const Expr *planes[MAX_PLANES]; // their loads
    int group;                      // elements that share their scales
    int vectors, lanes;
    CodeWay way;
    // Scratch may have the operands of this instruction, which works in pairs, in place of the
    // layout's. Each two operands, and each factor of a group, are then the halves of the columns.
    const MatrixInstruction *pairs;
    int subtracted;               // a zero point that the operands in scratch are already less
    const Expr *steps[MAX_LOOPS]; // the caller opens their loops
} CodeRun;

// What a group's sums are multiplied by, and its offset. Either may be NULL.
typedef struct {
    Value scale, correction;
} GroupFactors;

// The elements of a stage's run that share their scales.
int code_group_length(ExprPool *pool, const Node *stage);
CodeRun code_run(const Microtile *microtile, CodeWay way);
// The expression at these indices, and at an element of the run.
const Expr *code_run_at(CodeRun *run, const Expr *expr, const Expr **indices, const Expr *element);

// A vector of columns, from an element on: the instruction's operand, or floats.
Value code_operand(CodeRun *run, int vector, int element);
// The same for floats in scratch, which need no scale.
Value code_unpacked_floats(CodeRun *run, int vector, const Expr *element);
// `half` is 0 but for pairs.
GroupFactors code_group_factors(CodeRun *run, int vector, int element, int half);
// Stores all of those for the run.
void code_run_unpack(CodeRun *run);
// Fetches the words and the scales that lie so many runs ahead, into a level of cache.
void code_run_prefetch(CodeRun *run, int64_t ahead, int level);
