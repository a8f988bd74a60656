// What the files that emit a contraction share.
#pragma once

#include "compiler/cpu/schedule/contraction.h"

// One register tile, at one block of the steps.
typedef struct {
    Lowering *lowering;
    const Contraction *plan;
    Memory *sums;
    const Expr **batch;
    const Expr *first_row, *first_column;
    const Expr *height; // how many rows it finishes
    const Expr *place;  // in its group
    const Expr *k_block, *k_blocks;
    Memory *left;            // NULL, or the left block
    Memory *words;           // NULL, or the rest of what centered bytes keep in scratch
    bool is_wide;            // they are being multiplied in 16 bits
    const Expr *block_row;   // of the stage, that the left block starts with
    const Expr *block_place; // of the microtile's first row
} Microtile;

// microtile.c

// The stage's indices for `lanes` columns of a row. The column counts from the microtile's first.
const Expr **microtile_indices(const Microtile *microtile, const Expr *row, const Expr *column,
                               int lanes);
// The position, along the stage's dimensions of rows, of a microtile's row. `before` is that of the
// row before it. A row past the contraction's last is that last again.
const Expr **microtile_row_position(const Microtile *microtile, int number,
                                    const Expr *const *before);
// As microtile_indices, for such a position.
const Expr **microtile_indices_at(const Microtile *microtile, const Expr *const *position,
                                  const Expr *column, int lanes);
// `steps` are those of the loops, and so leave out a last step of the tile's depth.
const Expr *microtile_address(ExprPool *pool, const Contraction *plan, const Expr *load,
                              const Expr **indices, const Expr **steps);
// The elements of a narrow factor for one step of the loops, and so for `points` columns.
Value microtile_load_narrow(const Microtile *microtile, const Expr *load, const Expr **indices,
                            const Expr **steps, int points);
// Where those start.
Value microtile_narrow_address(const Microtile *microtile, const Expr *load, const Expr **indices,
                               const Expr **steps);
Value microtile_sum_address(const Microtile *microtile, const Expr *offset);
// A panel that is used once is fetched a little ahead of its use.
void microtile_prefetch_stream(const Microtile *microtile, const Expr **steps);
// Spreads the fetching of the next block of the panels over all the work on this one.
void microtile_prefetch_next_block(const Microtile *microtile, const Expr **steps);

// epilogue.c

// Whether all its columns are the stage's.
const Expr *microtile_is_whole(const Microtile *microtile);
// What the stage's values are worked out with, once a vector's sum is complete.
Bindings microtile_final_bindings(const Microtile *microtile, const Expr **indices, Value sum);
// Stores the results, in a loop over the stored sums, so that their code exists only a few times.
void microtile_finish(const Microtile *microtile);
