// Attention in f16 or bf16, on cooperative matrices. Each subgroup keeps 16 queries and their sums
// in registers, and the workgroup shares each block of keys and values. No kernel knows which
// invocation holds which element of a matrix, so scores and weights pass through shared memory.
#pragma once

#include "compiler/gpu/schedule/attention.h"

enum {
    SUBGROUP_QUERIES = 16,
    QUAD_HALVES = 2 * GPU_LANES,
    MOST_DEPTH = 256,
    MOST_CHANNELS = 128, // of a tile
    MOST_KEYS = 64,      // of a block
    LEAST_SIDE = 8,      // of a matrix, and the fewest invocations of a subgroup
};

typedef struct {
    const Node *stage;
    const MatrixInstruction *matrix;
    int queries, keys;   // of a tile and of a block
    int depth, channels; // filled up to whole matrices
    int invocations;
} MatrixAttention;

// Shared memory, in words. The queries and the results pass through it too, at other times.
typedef struct {
    int key_pitch, value_pitch, score_pitch;
    int64_t values, scores, scales, totals, words;
} AttentionLayout;

// attention_matrices_plan.c
AttentionLayout matrix_attention_layout(const MatrixAttention *plan);
// How many there are along the queries or the channels.
const Expr *matrix_attention_tiles(ExprPool *pool, const MatrixAttention *plan,
                                   AttentionDimension dimension);

// attention_matrices.c
void matrix_attention_emit(Lowering *lowering, const Schedule *schedule);
