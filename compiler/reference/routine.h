// A graph's blocks, made ready to run: each kernel has its tape, and each tensor the place where
// it is dropped.
#pragma once

#include "compiler/reference/tape.h"

typedef struct Storage Storage;
typedef struct Routine Routine;

typedef struct {
    Node *node;
    Tape *tape;
    TensorView *views; // the tape's inputs, then the node's results
    Routine *routines; // one for each of its blocks
    TensorList dead;   // no longer needed once the node has run
} Task;

// A block, ready to run.
struct Routine {
    const Block *block;
    Task *tasks;
    TensorList kept; // its own tensors that outlive the last task
    // The values of its parameters on the way in, and of its yields on the way out.
    Storage **carried;
};

// The routine starts as {0}, and must not move.
void routine_prepare(Graph *graph, const Block *block, Routine *routine);
