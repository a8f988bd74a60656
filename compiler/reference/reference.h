// The reference device: runs a graph in plain C, with no generated code. It takes a graph as
// imported or as any pass leaves it, so it is also the oracle that finds a faulty pass.
#pragma once

#include "base/seed.h"
#include "compiler/graph/graph.h"

// A dense tensor in row-major order, of static type. A complex one holds pairs of floats.
typedef struct {
    TensorType type;
    void *data;
} ReferenceTensor;

// Supplies the NODE_WEIGHT called `name`, which has `bytes`. The data must outlive the run.
typedef Status ReferenceWeightFinder(void *context, const char *name, int64_t bytes,
                                     const void **data, Error *error);

typedef struct {
    // One for each argument that is still a NODE_INPUT, in order. They are checked against the
    // arguments' types, and never written.
    const ReferenceTensor *inputs;
    int input_count;
    ReferenceWeightFinder *find_weight; // may be NULL if every weight has its data
    void *context;
    Seed seed;
} ReferenceCall;

// Fills one of `results` for each of graph->results. After a success, the caller frees their data
// with free().
Status reference_run(Graph *graph, const ReferenceCall *call, ReferenceTensor *results,
                     Error *error);
