// Pairs inputs with the results that may take over their memory: those that pass_state prepared,
// and those that start as a copy of an input.
#pragma once

#include "compiler/plan/storage.h"

// Adds them to plan->states, with no registers yet, and sets Storage.heir and Storage.state of
// each such input.
// `inputs` are the tensors of plan->inputs.
void states_find(Graph *graph, const StoragePlan *storage, TensorList inputs, Plan *plan);
