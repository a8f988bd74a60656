// A case gives its results memory of their own, so one that may update a carried array would copy
// the array in every turn. As a loop of one turn or none, it updates the array in place.
#pragma once

#include "compiler/graph/graph.h"

// Returns whether the node was a case that updates tensors or leaves them, and is now such a loop.
bool loop_over_optional_update(Graph *graph, Node *node);
