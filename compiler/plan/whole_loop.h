// A loop that runs as one kernel: its nodes and copies, as stages that name each storage by one
// tensor, and the control flow between them.
#pragma once

#include "compiler/graph/executable.h"
#include "compiler/plan/storage.h"

typedef struct {
    LIST(Node *) stages;
    Controls controls;
    int node_count; // the loop, and all the nodes inside it
} WholeLoop;

// `moves` are the loop's, and those of the nodes inside it follow. The copies before the loop
// itself are left to the caller.
WholeLoop whole_loop_of(Graph *graph, StoragePlan *storage, const Node *loop, const Moves *moves);
