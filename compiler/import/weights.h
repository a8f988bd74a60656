// Decides which tensors of a checkpoint stand for which arguments of a model.
#pragma once

#include "compiler/graph/graph.h"

typedef struct {
    const char *key;
    TensorType type;
    const char *file; // as the user named it: each such file must bind something
    // The name of its element type if croft has none such, and so cannot bind it; otherwise NULL.
    const char *foreign_type;
    bool quantized; // it was bound before, and no longer has its argument's type
} WeightOffer;

typedef struct {
    int graph;    // which of the graphs
    int argument; // repeat the binding with graph_bind_weight(graph, argument, key)
    int tensor;   // which of the tensors
} WeightBinding;

typedef LIST(WeightBinding) WeightBindings;

// Binds arguments of the graphs, which are the functions of one model, to the tensors of their
// names, through graph_bind_weight, and lists the bindings in order of graph and argument.
// "params['blocks'][0].kernel" takes the key "blocks.0.kernel", or "params.blocks.0.kernel".
// With no tensors, it does nothing.
Status weights_bind(Arena *arena, Graph *const *graphs, int graph_count, const WeightOffer *tensors,
                    int tensor_count, WeightBindings *bindings, Error *error);
