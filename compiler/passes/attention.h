// Attention is a contraction that scores keys for each query, a softmax of the scores, and a
// contraction that mixes values with those weights. Each kind of device rebuilds it in its own way.
#pragma once

#include "compiler/gpu/schedule/attention.h"
#include "compiler/passes/passes.h"

// The first contraction's parts are over the second one's indices, and one more for the key.
typedef struct {
    Node *mixing;
    const Expr *key, *value;
    const Tensor *shares, *powers; // the softmax, and the exponentials that it divides
    bool clears_nan; // a row whose softmax is NaN weighs nothing, as in PyTorch's exports
    const Node *scoring;
    const Expr *score; // over its state
    const Expr *initial, *queries, *keys;

    // The new nodes' domains, as AttentionDimension numbers them, and the old indices over those.
    Shape scored, mixed;
    const Expr *indices[MAX_LOOPS];
} Attention;

// Whether `node` is the second contraction.
bool attention_find(Graph *graph, Node *node, Attention *attention);
// These two make nodes in no block. The second leaves its caller to replace the fold: it takes
// `sum` as the values summed with their weights, and `weight` as the sum of those.
Node *attention_scoring(Graph *graph, const Attention *attention);
Node *attention_mixing(Graph *graph, const Attention *attention, const Expr *sum,
                       const Expr *weight);
// The load of a score or a weight that the mixing node takes at each step.
const Expr *attention_step_load(Graph *graph, const Attention *attention, Tensor *tensor);

// Each replaces the second contraction, if that gains. What else uses the old nodes keeps them.
void attention_rebuild_for_cpu(Graph *graph, const Attention *attention);
void attention_rebuild_for_gpu(Graph *graph, const Target *target, const Attention *attention);
