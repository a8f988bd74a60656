// A costly function of one byte, such as a SiLU between two quantisations, becomes a table of its
// 256 values, which a device fills in once.
#pragma once

#include "compiler/graph/graph.h"

// For a compute node that is not yet flattened.
void tabulate_byte_functions(Graph *graph, Node *node);
