// How a CPU keeps a quantised weight's codes in 32-bit words, one column to a lane, and which
// instruction multiplies them.
//
// A code of 3, 5 or 6 bits is cut into two planes, each with words of its own. In a word, the codes
// lie so that one shift and one mask leave those that an instruction takes, each in its own part of
// the lane.
#pragma once

#include "compiler/graph/block_format.h"
#include "compiler/loop/matrix_instructions.h"

enum { WORD_BITS = 32, MAX_PLANES = 2 };

typedef struct {
    const BlockFormat *format;
    const MatrixInstruction *instruction; // NULL where the codes are widened to floats
    int depth;                            // the codes of a column that it takes at once
    int planes[MAX_PLANES];               // their bits, the low ones first; the second may be 0
    // The operand of a multiplication is the code plus this. Words hold that operand or, where the
    // format has levels, the level's number.
    int bias;
    bool is_signed; // the operand
    // So many instructions can add to one sum before it could overflow; 0 for any number.
    int most_turns;
} CodeLayout;

// With `in_integers`, the left factor is quantised to signed bytes.
CodeLayout code_layout(const Target *target, const QuantizedElement *right, bool in_integers);
// The fewest codes that fill whole words of each plane.
int code_layout_run(const CodeLayout *layout);
// Where code `number` of a plane's word starts.
const Expr *code_shift(ExprPool *pool, const CodeLayout *layout, int plane, const Expr *number);
// The zero point of the operands, as an f32. NULL if it is 0.
const Expr *code_zero(ExprPool *pool, const CodeLayout *layout, const QuantizedElement *right);
