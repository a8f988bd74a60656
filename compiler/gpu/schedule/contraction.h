// Matrix products and convolutions on a GPU: how they are tiled through shared memory and
// registers. gemm.h emits them.
//
// A workgroup computes one tile of rows by columns, and walks the steps in chunks. Where tiles must
// be small for there to be enough of them, its invocations form slices, which share each chunk
// (sliced-K).
#pragma once

#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/machine.h"

// One of the two factors, with the dimensions that it alone depends on: the rows or the columns.
typedef struct {
    const Expr *factor;
    Axis points;
    // Neighbouring steps, and not points, are neighbours in memory. So they stay in shared memory.
    bool along_steps;
    bool rounded; // it is f32, and becomes f16 on its way into shared memory: see half_range.h
    bool packed;  // its codes are unpacked on their way into shared memory
    // Where blocks of steps have scales: that which multiplies a block's sum, and a term whose
    // product with the other operand's is added to that. They are over a block's first step.
    const Expr *scales[2];
    int tile;        // points of a workgroup
    int thread_tile; // points of an invocation or, with matrices, of a subgroup
} GpuOperand;

typedef struct {
    GpuOperand rows, columns;
    Axis batch, steps;
    bool half_precision;             // as in Node
    const MatrixInstruction *matrix; // NULL, or the cooperative matrices that multiply the factors
    bool in_words;                   // a factor is an i32 of four signed bytes, so a step is four
    int block;                       // steps that share scales; 0 if there are no scales
    int scale_terms;                 // how many of an operand's `scales` there are
    int lanes;                       // elements of a factor in 128 bits
    int invocations;
    int slices;
    int chunk;     // steps
    int buffers;   // of shared memory for chunks: 1 or 2
    bool unrolled; // the loop over a chunk
    int64_t shared_words;
} GpuContraction;

typedef struct {
    int rows, columns;
    int thread_rows, thread_columns;
    int invocations;
} GpuTile;

// Finds the axes of `left` times `right` over a stage's steps. `rows` and `columns` are masks of
// its dimensions, and the others are the batch.
GpuContraction gpu_contraction_describe(ExprPool *pool, const Node *stage, const Expr *left,
                                        const Expr *right, uint32_t rows, uint32_t columns);
// Gives it this tile, and the longest chunk of up to `most_steps` that fits in `shared_words`.
// False if none does.
bool gpu_contraction_fit(GpuContraction *contraction, GpuTile tile, int most_steps,
                         int64_t shared_words);
// The guess for `unrolled`, once it has a tile and a chunk.
bool gpu_contraction_unrolls(const GpuContraction *contraction, const GpuMachine *machine);

// False if the stage is no contraction, or too thin a one to gain from tiles.
bool gpu_contraction_find(ExprPool *pool, const Node *stage, const Target *target,
                          GpuContraction *contraction);
// Decides on the rest of one that was found.
void gpu_contraction_choose(ExprPool *pool, GpuContraction *contraction, const Target *target,
                            const GpuMachine *machine, Chooser *chooser);
// Whether it is one whose factors come in words of several steps.
bool gpu_contraction_has_words(ExprPool *pool, const Node *node, const Target *target);
// Split-K: into how many equal parts to cut step dimension `step` of a node, so that there are
// tiles enough. 1 if that does not pay, or it is no such contraction.
int64_t gpu_contraction_parts(Graph *graph, const Node *node, int step, const Target *target);

const Expr *gpu_operand_tiles(ExprPool *pool, const GpuOperand *operand);
const Expr *gpu_contraction_tiles(ExprPool *pool, const GpuContraction *contraction);
// The most loop trips of an invocation.
const Expr *gpu_contraction_trips(ExprPool *pool, const GpuContraction *contraction);
// An operand's points, and the steps, of one cooperative matrix. Without those, they are 1.
int gpu_matrix_points(const GpuContraction *contraction, const GpuOperand *operand);
int gpu_matrix_steps(const GpuContraction *contraction);
// The steps that a slice multiplies at once.
int gpu_round_steps(const GpuContraction *contraction);
// The elements between an operand's lines in shared memory, and those of a whole chunk of it, which
// end with its scales.
int gpu_operand_pitch(const GpuContraction *contraction, const GpuOperand *operand);
int gpu_operand_elements(const GpuContraction *contraction, const GpuOperand *operand);
int gpu_scale_elements(const GpuContraction *contraction, const GpuOperand *operand);
// The words that hold `height` rows of each thread's sums.
int64_t gpu_sum_words(const GpuContraction *contraction, int height);
