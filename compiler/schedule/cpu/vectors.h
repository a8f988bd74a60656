// Chooses the loop of a stage that runs across the lanes of a vector.
#pragma once

#include "compiler/schedule/cpu/machine.h"

typedef struct {
    Op op; // OP_INDEX or OP_STEP
    int dimension;
    int lanes;   // 1: the stage runs without vectors
    double cost; // rough instructions for each point of the domain, with all its steps
} Vectors;

// Dimensions of the domain before `first` are not considered.
Vectors vectors_choose(Graph *graph, const Machine *machine, Node *stage, int first);

bool depends_on(const Expr *expr, const Expr *counter);
// Whether neighbours along `counter` are neighbours in memory.
bool is_contiguous(ExprPool *pool, const Expr *address, const Expr *counter);
