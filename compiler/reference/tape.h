// A compute or scatter node as straight-line code, which runs a batch of its domain's points at a
// time so that interpreting it costs little for each element.
#pragma once

#include "compiler/graph/graph.h"

// A tensor's elements and sizes at one moment.
typedef struct {
    void *data;
    int64_t count;
    int rank;
    int64_t dims[MAX_LOOPS];
} TensorView;

typedef struct Tape Tape;

// The tape lives in the graph's arena.
Tape *tape_record(Graph *graph, Node *node);
// The tensors that its expressions read.
TensorList tape_inputs(const Tape *tape);

typedef struct {
    const int64_t *symbols;
    const TensorView *inputs;  // one for each of tape_inputs
    const TensorView *results; // a scatter's already hold its operands
    TensorView domain, steps;  // with no data
} TapeCall;

Status tape_run(const Tape *tape, const TapeCall *call, Error *error);
