// A gated feed-forward network, or a stack of one for each expert.
#pragma once

#include "compiler/import/language/assembly.h"

typedef struct {
    Projection gate, up, down;
} Network;

// `first` is the part of its gate, and `stack` has the number of experts, or is empty.
Network network_take(Assembly *assembly, Part first, Integers stack);
// `experts` is as in assembly_project.
Tensor *network_run(Assembly *assembly, const Network *network, Activations *inputs,
                    Tensor *experts);
