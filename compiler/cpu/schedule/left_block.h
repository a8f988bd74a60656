// A product of narrow integers whose left factor is not stored as its instruction takes it. A
// thread first copies a group of rows into its scratch, widened or gathered from their windows,
// and all the panels then share that block.
//
// The stage has two steps, of which the last is the tile's depth. Together they run along a row.
// If that is too short for them, a guard keeps the left load inside, and the right factor is zero.
#pragma once

#include "compiler/cpu/schedule/microtile.h"

// Of the elements of a row. With one block of steps, integers lose nothing.
enum { LONGEST_BLOCK_ROW = 16384 };

bool has_left_block(ExprPool *pool, const Node *stage);
// All but the place of its scratch, which left_block_reserve adds once the group is known.
LeftBlock left_block_plan(Graph *graph, const Machine *machine, const Node *stage);
void left_block_reserve(Contraction *plan);

// Declares its memories, in the microtile.
void left_block_open(Microtile *microtile, const Expr *scratch_offset);
// Copies `count` rows, from the microtile's `block_row` on.
void left_block_fill(const Microtile *microtile, const Expr *count);
// The elements of the microtile's row for one step of the loops.
Value left_block_load(const Microtile *microtile, int row, const Expr *step);
// The stage's indices for row `place` of the block. A row past the last does the last again.
const Expr **left_block_indices(const Microtile *microtile, const Expr *place);
// `lanes` elements of the row at `indices`, from the position `steps` of its runs on.
Value left_block_read(const Microtile *microtile, const Expr **indices, const Expr *const *steps,
                      int lanes);
