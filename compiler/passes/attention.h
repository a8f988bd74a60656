// What the files of pass_attention share. In plain ops, attention is a contraction that scores keys
// for each query, a softmax of the scores, and a contraction that sums values with those weights.
#pragma once

#include "compiler/graph/attention.h"
#include "compiler/passes/passes.h"

// What the matcher knows of the graph as it was before the pass.
typedef struct {
    Graph *graph;
    const int *readers;  // as count_readers gives them
    ExprList equalities; // of sizes, which the call has checked by now
} AttentionFinder;

// If `node` is the second contraction, returns a NODE_ATTENTION with the same domain and values. It
// is in no block, and has no results. NULL too if anything else needs the scores or the weights.
Node *attention_match(const AttentionFinder *finder, Node *node);

// Makes the score work out the masks and biases that would take memory for each query and key.
void attention_inline_masks(Graph *graph, Node *node);
// If the score masks keys, sets `first` and `end`, and adds any nodes that those need.
void attention_bound_keys(Graph *graph, Node *node);

// What a read of a map's result stands for. NULL if it is anything else.
const Expr *attention_read_through(ExprPool *pool, const Expr *read);
// Whether the target can bind all that the node reads, and a result for each of its values.
bool attention_fits(Graph *graph, const Target *target, Node *node);

// When a device shares out the keys as well as the queries. No choice depends on its threads.
typedef struct {
    int64_t few_queries;                // of a batch: up to this many are decoded
    int64_t tile_queries, enough_tiles; // with fewer tiles of that many queries, keys are split
    int64_t least_keys;                 // of a split
    // If not 0, a kernel may take this many keys times depth, and more are split in any case.
    int64_t most_key_elements;
    bool groups_tokens; // a kernel for a typical few tokens takes them together
} AttentionSplitting;

// For a flattened graph. Gives each NODE_ATTENTION the dimensions that AttentionDimension names,
// and splits its keys where that is needed.
void attention_split_keys(Graph *graph, const Target *target, const AttentionSplitting *splitting);
