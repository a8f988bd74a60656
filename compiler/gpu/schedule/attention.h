// Attention on a GPU, with no matrix of scores. A workgroup takes a tile of queries, and walks the
// keys in blocks: it scores a block, takes it into a running softmax, and mixes in its values.
//
// As an executable, it is two stages with one row. The first is a contraction that gives the
// scores, over [1, batch, queries, keys]. The second is over [1, batch, queries, channels], and
// folds over the keys: its items are a score, 1 and a value, and attention_next combines them.
#pragma once

#include "compiler/gpu/schedule/contraction.h"

typedef enum { ATTENTION_BATCH = 1, ATTENTION_QUERY, ATTENTION_LAST } AttentionDimension;
// The greatest score; the sum of exp(score - greatest); and the values, summed with those weights.
typedef enum { FOLD_GREATEST, FOLD_WEIGHT, FOLD_MIXED, ATTENTION_FOLDS } AttentionFold;

typedef struct {
    const Node *scoring, *mixing;
    GpuContraction scores; // a block of keys is one of its tiles
    GpuContraction mix;    // of one block; its factors come with the kernel
} GpuAttention;

const Expr *attention_next(ExprPool *pool, AttentionFold fold);
bool attention_has_form(const Executable *executable);
// False if no tile fits the target.
bool attention_choose(ExprPool *pool, const Node *scoring, const Node *mixing, const Target *target,
                      GpuAttention *attention);
const Expr *attention_tiles(ExprPool *pool, const GpuAttention *attention);
// The most loop trips of an invocation.
const Expr *attention_trips(ExprPool *pool, const GpuAttention *attention);
void attention_emit(Lowering *lowering, const GpuAttention *attention);
