// Matrix products and convolutions on a GPU, tiled through shared memory and registers.
//
// A workgroup computes one tile of rows by columns, and walks the steps in chunks. Where tiles must
// be small for there to be enough of them, its invocations form slices, which share each chunk.
#pragma once

#include "compiler/schedule/gpu_axis.h"

// One of the two factors, with the dimensions that it alone depends on: the rows or the columns.
typedef struct {
    const Expr *factor;
    Axis points;
    // Neighbouring steps, and not points, are neighbours in memory. So they stay in shared memory.
    bool along_steps;
    int tile;  // points of a workgroup
    int owned; // points of an invocation
} GpuOperand;

typedef struct {
    const Node *stage;
    GpuOperand rows, columns;
    Axis batch, steps;
    int invocations;
    int slices;
    int chunk;   // steps
    int buffers; // of shared memory for chunks: 1 or 2
    int64_t shared_elements;
} GpuContraction;

// False if the stage is no contraction, or too thin a one to gain from tiles.
bool gpu_contraction_choose(ExprPool *pool, const Node *stage, const Target *target,
                            GpuContraction *contraction);
const Expr *gpu_contraction_tiles(ExprPool *pool, const GpuContraction *contraction);
// The most loop trips of an invocation.
const Expr *gpu_contraction_trips(ExprPool *pool, const GpuContraction *contraction);
// The elements of shared memory that hold one chunk of an operand.
int64_t gpu_operand_elements(const GpuOperand *operand, int chunk);

void gpu_contraction_emit(Lowering *lowering, const GpuContraction *contraction);
