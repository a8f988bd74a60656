// Chooses the loop of a stage that runs across the lanes of a vector.
#pragma once

#include "compiler/cpu/schedule/machine.h"

typedef struct {
    Op op; // OP_INDEX or OP_STEP
    int dimension;
    int lanes;   // 1: the stage runs without vectors
    double cost; // rough instructions for each point of the domain, with all its steps
} Vectors;

typedef LIST(Vectors) VectorsList;

// Every way to run a stage. `excluded` has a bit for each dimension of the domain that is not to be
// considered.
VectorsList vectors_list(Graph *graph, const Machine *machine, Node *stage, uint32_t excluded);
int vectors_cheapest(const VectorsList *list);
// The cheapest of that list.
Vectors vectors_choose(Graph *graph, const Machine *machine, Node *stage, uint32_t excluded);

bool depends_on(const Expr *expr, const Expr *counter);
// Whether neighbours along `counter` are neighbours in memory.
bool is_contiguous(ExprPool *pool, const Expr *address, const Expr *counter);
// Whether an extent is likely to be at least so long. A mere guess, after a stride, is far too low.
bool may_span(ExprPool *pool, const Expr *extent, int64_t points);
