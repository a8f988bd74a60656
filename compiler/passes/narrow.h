// Products of 8 and 16-bit integers, of which one instruction multiplies and adds several.
#pragma once

#include "compiler/graph/graph.h"

// Splits a last step of 2 or 4 off a contraction whose item is its left factor times its right,
// and returns that number; or 0, if the factors are not narrow. The left factor is then a widened
// load that is contiguous along that step. It is 4 only with `multiplies_bytes`.
int narrow_split_steps(Graph *graph, Node *node, bool multiplies_bytes);
