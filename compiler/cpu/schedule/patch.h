// What the files that emit a contraction share.
#pragma once

#include "compiler/cpu/schedule/contraction.h"

// One register tile, at one part of the steps.
typedef struct {
    Lowering *lowering;
    const Contraction *plan;
    Memory *sums;
    const Expr **batch;
    const Expr *first_row, *first_column;
    const Expr *height; // how many rows it finishes
    const Expr *place;  // in its group
    const Expr *part, *parts;
} Patch;

// patch.c

// The stage's indices for `lanes` columns of a row. The column counts from the patch's first.
const Expr **patch_indices(const Patch *patch, const Expr *row, const Expr *column, int lanes);
// `steps` are those of the loops, and so leave out a last step of the tile's depth.
const Expr *patch_address(ExprPool *pool, const Contraction *plan, const Expr *load,
                          const Expr **indices, const Expr **steps);
Value patch_sum_address(const Patch *patch, const Expr *offset);
// A panel that is used once is fetched a little ahead of its use.
void patch_prefetch_stream(const Patch *patch, const Expr **steps);
// Spreads the fetching of the next part of the panels over all the work on this one.
void patch_prefetch_next_part(const Patch *patch, const Expr **steps);

// epilogue.c

int epilogue_cost(ExprPool *pool, const Node *stage);
// Whether all its columns are the stage's.
const Expr *patch_is_whole(const Patch *patch);
// What the stage's values are worked out with, once a vector's sum is complete.
Bindings patch_final_bindings(const Patch *patch, const Expr **indices, Value sum);
// Stores the results, in a loop over the stored sums, so that their code exists only a few times.
void patch_finish(const Patch *patch);
