// One turn of a loop that runs as one kernel: its nodes and copies, as stages that name each
// storage by one tensor.
#pragma once

#include "compiler/plan/storage.h"

typedef struct {
    Graph *graph;
    StoragePlan *storage;
    LIST(Node *) stages;
    Rewriter rewriter;
} Turn;

void turn_add_copies(Turn *turn, const Copies *copies);
// `moves` has an entry for each of the block's nodes.
void turn_add_block(Turn *turn, const Block *block, const Moves *moves);
// The load of a tensor of one element.
const Expr *turn_load(Turn *turn, const Tensor *tensor);
