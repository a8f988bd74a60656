// What can be known about a kernel's positions and loops without running it.
#pragma once

#include "compiler/loop/loop.h"

typedef struct {
    int zero_bits; // its lowest bits that are surely zero
    bool natural;  // it is an index that is never below zero
} Facts;

// By instruction id.
const Facts *facts_of_kernel(const Kernel *kernel);
// How often a loop runs, or -1 if its bounds are not constant.
int64_t facts_trips(const Instruction *loop);
