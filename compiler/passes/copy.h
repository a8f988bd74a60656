// Copies nodes into a new block, with other sizes in place of some symbols.
#pragma once

#include "compiler/graph/graph.h"

// `symbol` becomes `size`, which must have the same value whenever the copy runs.
typedef struct {
    const Expr *symbol, *size;
} Substitution;

typedef LIST(Substitution) Substitutions;

// The copy of `source` has tensors and symbols of its own, and sees through aliases those tensors
// from outside whose sizes change. NULL if the nodes cannot run with such sizes.
Block *copy_block(Graph *graph, const Block *source, Substitutions substitutions);
