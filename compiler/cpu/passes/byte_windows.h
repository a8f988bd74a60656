// A depthwise convolution of bytes has no register tile, and so no instruction that multiplies
// several pairs. One multiply-add of floats is then the fastest way, and its short sums are exact.
#pragma once

#include "compiler/graph/graph.h"

// Does nothing unless the node is such a product. It is flattened.
void take_byte_window_in_floats(Graph *graph, Node *node);
