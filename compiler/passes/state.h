// State: results that continue an input, and that a call may make in that input's memory.
#pragma once

#include "compiler/passes/passes.h"

// Lets a result that appends to an input, as a KV cache does, grow in place. It fills Graph.states.
Pass pass_state;

// Where a slice is taken out of a tensor, updated and written back, makes the updates in the tensor
// itself. Returns whether it changed the graph, which is then to be simplified.
bool update_slices_in_place(Graph *graph);

// Whether it is a read that takes each element of its tensor at one point of the indices it uses.
bool read_only_reorders(const Expr *read);

// Moves each scatter that updates an input on its way to a result after the input's other readers,
// where it can. Returns, by the id of a scatter's first result, whether it is such an update.
const bool *delay_state_updates(Graph *graph);
