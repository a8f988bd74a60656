// Exact products of bytes with an instruction that adds each pair of them in 16 bits, and
// saturates. It takes twice as many as one that multiplies 16-bit integers.
//
// The right factor is unsigned. The left one is a byte less a center that most bytes lie near. No
// pair can saturate while its two left elements add up to at most 128 in magnitude, and nearly all
// do in a network. The left block keeps that much of each pair. The rest, its excess, goes on a
// list, as further steps for that row alone. Sums start from the products of those.
//
// The stage's item is i32(i16(byte) - center) * i32(unsigned byte), perhaps with 128 taken from the
// right factor.
#pragma once

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/microtile.h"

// No center is nearer than this to either end of the range, so no pair has over two further steps.
enum { LEAST_CENTER = 64 };

// NULL if the target has no such instruction.
const MatrixInstruction *centered_instruction(const Target *target);
bool is_centered_tile(const Node *stage);
// Returns the center of a left factor, and gives its unsigned byte.
const Expr *centered_left(const Expr *factor, const Expr **byte);
int64_t centered_scratch_bytes(const Contraction *plan);

// Fills the left block and the list. With `is_copied`, the block holds the bytes already.
void centered_split_rows(const Microtile *microtile, const Expr *count, bool is_copied);
// Multiplies the list by the microtile's panel, for all the tiles of the group.
void centered_multiply_excess(const Microtile *microtile);
void centered_start_sums(const Microtile *microtile, const Points *points);
// As loop_dot, for a word of the left block and sums in i32.
Value centered_dot(Kernel *kernel, Value left, Value right, Value sums);
