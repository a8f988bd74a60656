// Finds an earlier node that computes the same as a given one.
#pragma once

#include "compiler/graph/graph.h"

typedef struct Twin Twin;

typedef struct {
    Graph *graph;
    Twin **buckets; // by hash
    uint64_t bucket_count;
    LIST(const Block *) open_blocks; // the caller keeps this
} Twins;

Twins twins_start(Graph *graph);
// Only the nodes of open blocks are found, and those that were added with NULL for a block.
Node *twins_find(const Twins *twins, Node *node);
void twins_add(Twins *twins, Node *node, const Block *block);
