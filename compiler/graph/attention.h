// The parts of NODE_ATTENTION by name, for the passes and the schedules that work on it.
#pragma once

#include "compiler/graph/graph.h"

typedef enum { ATTENTION_KEYS, ATTENTION_DEPTH } AttentionStep;
// With M for a query's greatest score, or the lowest finite f32 if that is more: its values, each
// times exp(score - M), added up; those weights, added up; and M.
typedef enum { ATTENTION_SUM, ATTENTION_TOTAL, ATTENTION_MAXIMUM } AttentionState;
// The domain in an executable. Keys and values are the same for all queries of a batch, so heads
// that share them count as queries. Only values and results depend on the channel.
typedef enum { ATTENTION_BATCH, ATTENTION_QUERIES, ATTENTION_CHANNELS } AttentionDimension;

enum {
    // Keys are split at multiples of this, so a block's size must divide it.
    ATTENTION_SPLIT_KEYS = 256,
    // A limit on keys times depth counts no smaller depth than this.
    ATTENTION_LEAST_DEPTH = 256,
};

// How many of a few queries to take at once: up to `most`, with few or none to spare.
int attention_group_size(const Expr *queries, int most);
