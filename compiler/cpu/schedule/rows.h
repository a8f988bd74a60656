// The CPU's schedule for an executable of several stages. A few rows at a time pass through all of
// them while they are in cache. Contractions take a batch of rows, and the stages between them a
// strip, whose rows are worked on side by side.
#pragma once

#include "compiler/cpu/schedule/contraction.h"
#include "compiler/cpu/schedule/nest.h"

typedef struct {
    Contraction contraction; // if its stage is not NULL
    Nest nest;
} RowStage;

// Consecutive rows. Their first, and their count if it is not static, are symbols.
typedef struct {
    int64_t most;
    const Expr *first, *count;
} RowRange;

typedef struct {
    RowStage *stages;
    const Expr *extent; // of the dimension along which batches run
    Shape blocks;       // the dimension before that one, and the batches
    double block_cost;
    const Expr *outer; // a symbol for the first of those
    RowRange batch, strip;
    const Expr **local_offsets; // in scratch; the last is that of a contraction's sums
    const Expr *scratch_bytes;
} Rows;

Rows rows_plan(const Executable *executable, const Machine *machine, Chooser *chooser);
// Emits the block at `position`.
void rows_emit(Lowering *lowering, const Rows *rows, const Expr *const *position);
