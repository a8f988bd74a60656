// For a processor whose multiplications take a factor from any lane of a vector, as NEON's do. A
// register tile loads an element of each row at each step. This loads neighbouring elements as one
// vector, and unrolls the tile's loop so that there are such neighbours.
#pragma once

#include "compiler/loop/loop.h"

// Builds the kernel again. It is whole, but not yet finished.
void loop_load_lanes(Kernel *kernel);
