// The layouts of a matrix instruction that works in pairs: see MATRIX_IN_PAIRS.
#pragma once

#include "compiler/loop/loop.h"

// The left operand: the elements of one row, and then those of the next.
Value pairs_of_rows(Kernel *kernel, Value first, Value second);
// A number of each of two rows, in the lanes of that row's sums.
Value pairs_spread_rows(Kernel *kernel, Value first, Value second);
// The same for half of a vector that has a number for each column.
Value pairs_spread_columns(Kernel *kernel, Value columns, int half);
// The right operand for half of the columns, from two vectors with a word for each column.
Value pairs_of_columns(Kernel *kernel, Value first, Value second, int half);
// For the variables of a register tile, by rows, which has one more row if their number is odd. It
// turns the vectors of each two rows into the sums of their two halves, or those back into rows.
void pairs_transpose(Kernel *kernel, const Value *variables, int rows, int vectors);
