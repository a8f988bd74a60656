// Cooperative matrices, as SPV_KHR_cooperative_matrix has them.
#pragma once

#include "compiler/spirv/storage.h"

// Start it with the storage alone.
typedef struct {
    Storage *storage;
    // By role. A kernel has one matrix instruction, whose integer sums may be turned into floats.
    Id types[MATRIX_SUMS + 1], integer_sums;
} Matrices;

// Emits one of the LOOP_MATRIX instructions, and returns its value, if it has one.
Term *matrix_emit(Matrices *matrices, const Instruction *instruction, Term *const operands[3]);
