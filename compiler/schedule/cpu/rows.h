// The CPU's schedule for an executable of several stages. A row passes through all of them while it
// is in cache. Contractions need several rows at once, so with those, rows go in batches.
#pragma once

#include "compiler/schedule/cpu/contraction.h"
#include "compiler/schedule/cpu/nest.h"

typedef struct {
    Contraction contraction; // if its stage is not NULL
    Nest nest;
} RowStage;

typedef struct {
    RowStage *stages;
    Shape blocks; // the rows; or, in batches, dimension 0 and the batches along dimension 1
    double block_cost;
    int64_t batch; // 0 if there are no batches
    // Symbols for dimension 0, and for a batch's first row and its number of rows.
    const Expr *outer, *first, *count;
    const Expr **local_offsets; // in scratch; the last is that of a contraction's sums
    const Expr *scratch_bytes;
} Rows;

Rows rows_plan(const Executable *executable, const Machine *machine);
// Emits the block at `position`.
void rows_emit(Lowering *lowering, const Rows *rows, const Expr *const *position);
