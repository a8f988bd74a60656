// Finds an earlier node that computes the same as a given one.
#pragma once

#include "compiler/graph/graph.h"

typedef struct CommonNode CommonNode;

typedef struct {
    Graph *graph;
    CommonNode **buckets; // by hash
    uint64_t bucket_count;
    LIST(const Block *) open_blocks; // the caller keeps this
} CommonNodes;

CommonNodes common_nodes_start(Graph *graph);
// Only the nodes of open blocks are found, and those that were added with NULL for a block.
Node *common_nodes_find(const CommonNodes *common, Node *node);
void common_nodes_add(CommonNodes *common, Node *node, const Block *block);
