// A concatenation of dynamic sizes or narrow elements runs as one map for each operand, so that
// none tests its side.
#pragma once

#include "compiler/graph/graph.h"

typedef LIST(Node *) NodeList;

// Maps that together store what `stage` does, or none if it is no such concatenation.
NodeList concatenation_split(Graph *graph, Node *stage);
