// A product of bytes whose instruction works in pairs: see pairs.h. Its tile has that instruction's
// depth, so a vector of a panel holds two columns.
#pragma once

#include "compiler/cpu/schedule/folding.h"
#include "compiler/cpu/schedule/microtile.h"

bool is_paired_tile(const Node *stage);
// Call it before and after the loop of the steps, in which each two rows share their sums.
void paired_transpose(const Microtile *microtile, const Points *points);
// One step, given the left factor's bytes for each row.
void paired_multiply(const Microtile *microtile, const Points *points, const Expr **steps,
                     const Value *rows);
