// Most windows lie wholly inside their image. One test of their corners spares those every guard,
// and lets neighbours share their loads.
#pragma once

#include "compiler/cpu/schedule/folding.h"

// As points_sweep over all of a stage's steps, with a second version for the interior.
void interior_sweep(Lowering *lowering, const Node *stage, const Points *points, int lanes,
                    const Sweep *sweep);
