// A register tile loads the left factor an element at a time, and again for each panel. These put
// it in the form that costs least. The node's item is its left factor times its right.
#pragma once

#include "artifacts/target.h"
#include "compiler/graph/graph.h"

// A matrix instruction multiplies and adds several 8 or 16-bit integers. This splits a last step of
// its depth off the node, and returns that number; or 0, if the factors are not narrow. The left
// factor is then a widened load that is contiguous along that step, or as byte_rows.h leaves it.
int left_factor_narrow(Graph *graph, Node *node, const Target *target);
// The same for two factors of 16-bit floats.
int left_factor_halves(Graph *graph, Node *node, const Target *target);
// Converts or transposes it ahead, if enough panels share that work.
void left_factor_prepare(Graph *graph, Node *node);
