// Emits one tile of a contraction: its sums stay in registers while chunks of both factors pass
// through shared memory, and then leave through it.
#pragma once

#include "compiler/gpu/schedule/contraction.h"
#include "compiler/gpu/schedule/half_range.h"
#include "compiler/gpu/schedule/prefetch.h"

enum { MOST_THREAD_TILE = 8, MOST_FETCHES = 8 };

// An operand, as one invocation sees it. Shared memory is read and written in quads: 128 bits of
// neighbouring steps of one point, or of neighbouring points of one step.
typedef struct {
    const GpuOperand *operand;
    const Expr *tile;   // the workgroup's number along the points
    const Expr *thread; // its number among the `threads` along the points
    int threads;
    int64_t start; // in a buffer of shared memory
    // Its share of the next chunk.
    int fetch_count;
    Value fetched[MOST_FETCHES]; // variables, unless the operand is packed or rounded
    HalfRange range;
} Side;

// A thread's variables, by row and column: each a number or a matrix.
typedef struct {
    Value at[MOST_THREAD_TILE][MOST_THREAD_TILE];
} Sums;

// A quad of a packed or rounded operand, or a scale, on its way into shared memory.
typedef struct {
    const Expr *values[2 * GPU_LANES]; // which are prefetched
    int count;
    const Expr *address, *exists; // in a buffer
    HalfRange range;
} Staged;

typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    Kernel *kernel;
    const GpuContraction *contraction;
    const Memory *shared, *chunks, *quads; // one memory: as sums, as factors, and as their words
    int64_t buffer_elements;
    const Expr *invocation, *slice;
    const Expr *indices[MAX_LOOPS];
    Side rows, columns;
    Prefetch prefetch;
    LIST(Staged) staged;
    Sums sums;
} Gemm;

// Takes the finished sums of a run of columns, which start at `row` and `column` of the tile. The
// GEMM's indices name their points.
typedef void SumSink(void *context, const Gemm *gemm, const Expr *row, const Expr *column,
                     const Expr *sums);

// The sums start at zero. `shared` is a local of their type, with the contraction's shared words.
Gemm gemm_start(Lowering *lowering, const GpuContraction *contraction, const Memory *shared);
// Sets both sides' tiles and the batch's indices, from the workgroup's number.
void gemm_take_tile(Gemm *gemm);
// Adds all the steps to the sums. Shared memory must be free, and is so again afterwards.
void gemm_main_loop(Gemm *gemm);
// Multiplies the sums of each row of the tile by that element of `scales`. Not with matrices.
void gemm_scale_rows(const Gemm *gemm, const Memory *scales);
// Shared memory must be free, and is so again after a barrier.
void gemm_epilogue(Gemm *gemm, SumSink *sink, void *context);

// The whole kernel of a stage that gpu_contraction_find accepted.
void gemm_emit(Lowering *lowering, const Node *stage, const GpuContraction *contraction);
