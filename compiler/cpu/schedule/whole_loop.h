// The schedule of an executable that is a whole loop: one tile, in which each stage is a nest, and
// the scalars that stages hand on stay in registers.
#pragma once

#include "compiler/cpu/schedule/machine.h"
#include "compiler/schedule/schedule.h"

Schedule whole_loop_schedule(Graph *graph, const Machine *machine, Chooser *chooser);
