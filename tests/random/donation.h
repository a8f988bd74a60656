// A call that donates all of its state, as libcroft would make it.
#pragma once

#include "runner/program.h"

// As program_call, with results that live in `arena`. Each state that grows has `spare` positions
// to spare, which hold NaNs.
Status call_donating(Arena *arena, Device *device, Program *program, const Plan *plan,
                     const HostTensor *inputs, int64_t spare, HostTensor *results, Error *error);
