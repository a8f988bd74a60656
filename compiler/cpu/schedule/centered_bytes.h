// Exact products of bytes with an instruction that adds each pair of them in 16 bits, and
// saturates. It takes twice as many as one that multiplies 16-bit integers.
//
// The right factor is unsigned. The left one is a byte less a center that most bytes lie near. No
// pair can saturate while its two left elements and their sum each fit a signed byte, and in a
// network nearly all do. A word of four with any other pair is an outlier. It is 0 in the left
// block, and is listed, to be multiplied in 16 bits. If there are many, so is the whole block.
//
// The stage's item is i32(i16(byte) - center) * i32(unsigned byte), perhaps with 128 taken from the
// right factor.
#pragma once

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/microtile.h"

// NULL if the target has no such instruction.
const MatrixInstruction *centered_instruction(const Target *target);
bool is_centered_tile(const Node *stage);
// Returns the center of a left factor, and gives its unsigned byte.
const Expr *centered_left(const Expr *factor, const Expr **byte);
int64_t centered_scratch_bytes(const Contraction *plan);

// Centers `count` rows, and lists their outliers. With `is_copied`, the left block holds the bytes.
void centered_fill(const Microtile *microtile, const Expr *count, bool is_copied);
// Whether the block had too many outliers for a list.
const Expr *centered_is_wide(const Microtile *microtile);
// Multiplies the list by the microtile's panel, for all the tiles of the group.
void centered_multiply_outliers(const Microtile *microtile);
// One step of the loops, in 16 bits if the microtile says so.
void centered_multiply(const Microtile *microtile, const Points *points, const Expr *step);
// Adds the products of outliers, and what the 128 in the right factor comes to.
void centered_complete(const Microtile *microtile, const Points *points);
