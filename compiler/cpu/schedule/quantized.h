// The register tile of a contraction whose right factor is quantised in blocks.
//
// The last step, of the tile's depth, is a run of elements that share their scales and zero points.
// Each column's codes for it lie in a few 32-bit words. The tile adds up a run's products first,
// and then scales those sums once. Where the left factor is quantised too, a matrix instruction
// multiplies the codes; otherwise they are widened to floats in registers.
//
// The instruction knows nothing of the right factor's zero point. So the left factor has an
// `offset` for each run: minus the sum of its elements, times the zero point if that is a constant.
#pragma once

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/microtile.h"
#include "compiler/graph/block_format.h"

enum { LONGEST_CODE_RUN = 32 };

// Codes are stored in 2, 4 or 8 bits.
int stored_code_bits(const BlockFormat *format);
int codes_per_word(const BlockFormat *format);
// Where code `number` of a word starts, as an i32, for an instruction that takes `depth` at once.
const Expr *code_shift(ExprPool *pool, const BlockFormat *format, int depth, const Expr *number);
// The target's best for a run of signed bytes times unsigned codes. It never saturates there.
const MatrixInstruction *quantized_instruction(const Target *target, const BlockFormat *format);
// The most rows of a tile that is this many vectors wide.
int quantized_tile_rows(const Machine *machine, int vectors);

// Whether a stage with a tile is of this kind. If so, this is its right factor.
bool is_quantized_tile(const Node *stage, QuantizedElement *right);
// The offset of a left factor in integers is minus the sum of its run's values. This tells whether
// it has been multiplied by the right factor's zero point.
bool offset_has_zero_point(const QuantizedElement *right);
// Makes the decisions that only such a tile has.
void quantized_choose(Contraction *plan, const Machine *machine, Chooser *chooser);
// These stand before and after the loops over the runs, unless the states stay in registers.
void quantized_start(const Microtile *microtile, const Points *points);
void quantized_finish(const Microtile *microtile, const Points *points);
// Adds one run's products to the states of `points`. `steps` are those of the loops.
void quantized_multiply(const Microtile *microtile, const Points *points, const Expr **steps);
