// Cuts an executable out of the graph, in a form that equal kernels share wherever they stand.
#pragma once

#include "artifacts/target.h"
#include "compiler/graph/executable.h"
#include "compiler/plan/storage.h"

typedef struct {
    Bytes text;          // see executable_print
    TensorList bindings; // the graph's tensors, in the executable's order
    ExprList scalars;    // the graph's sizes, for the executable's symbols
} Outline;

// `stages` are flattened nodes. With no `controls`, all but the first are joined.
Outline outline_stages(Graph *graph, const Target *target, const StoragePlan *storage,
                       Node *const *stages, int count, Controls controls);
