// The register tile of a contraction whose right factor is quantised in blocks.
//
// The last step, of the tile's depth, is a run of codes that fill whole words: see code_layout.h.
// It has one or more groups of elements that share their scales and zero points. The tile adds up a
// group's products first, and then scales those sums once. Where the left factor is quantised too,
// a matrix instruction multiplies the codes; otherwise they are widened to floats.
//
// The instruction knows nothing of the right factor's zero point. So the left factor has an
// `offset` for each group: minus the sum of its elements, times the zero point if that is a
// constant.
#pragma once

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/microtile.h"
#include "compiler/graph/block_format.h"

enum { LONGEST_CODE_RUN = 32 };

// Whether a stage with a tile is of this kind.
bool is_quantized_tile(const Node *stage);
// The usual width of a tile that multiplies with this instruction, or in floats if it is NULL.
int quantized_tile_vectors(const Target *target, const MatrixInstruction *instruction);
// The most rows of a tile that is this many vectors wide. `instruction` is NULL for floats.
int quantized_tile_rows(const Machine *machine, const MatrixInstruction *instruction, int vectors);
// What an offset has been multiplied by, given the zero point of the operands and the minimum. NULL
// if there is no offset.
const Expr *quantized_offset_factor(ExprPool *pool, const Expr *zero, const Expr *minimum);

// The bytes that one step of the loops takes for each column, about.
int quantized_step_bytes(const Node *stage);
// Makes the decisions that only such a tile has, once its rows are grouped. Returns how many steps
// a block of them should have.
int64_t quantized_choose(ExprPool *pool, Contraction *plan, const Machine *machine,
                         Chooser *chooser);
// The floats of scratch that it needs after the contraction's sums.
int64_t quantized_scratch(const Contraction *plan);
// Where a group of tiles shares unpacked operands, this makes them for a block of the steps.
void quantized_unpack(const Microtile *microtile);
// Adds the products of a block of the steps to the states of `points`.
void quantized_multiply(const Microtile *microtile, const Points *points);
