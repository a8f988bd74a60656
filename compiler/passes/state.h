// State: results that continue an input, and that a call may make in that input's memory.
#pragma once

#include "compiler/passes/passes.h"

// Lets a result that appends to an input, as a KV cache does, grow in place. It fills Graph.states.
Pass pass_state;

// Moves each scatter that updates an input on its way to a result after the input's other readers,
// where it can. Returns, by the id of a scatter's first result, whether it is such an update.
const bool *delay_state_updates(Graph *graph);
