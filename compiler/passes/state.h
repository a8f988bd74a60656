// State: results that continue an input, and that a call may make in that input's memory.
#pragma once

#include "compiler/passes/passes.h"

// Lets a result that appends to an input, as a KV cache does, grow in place. It fills Graph.states.
Pass pass_state;
