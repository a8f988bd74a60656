// Factors that are held in f32 and multiplied in f16, whose range they may leave. A workgroup
// rounds them as they are, and notes their largest magnitudes. Where one did not fit, it starts
// again with that factor scaled by a power of two. So the usual call pays for no pass over them.
#pragma once

#include "compiler/schedule/lower.h"

// Variables. They are NULL for a factor that surely fits, which the functions then leave unscaled.
typedef struct {
    Value peak;
    Value shift; // the power of two that the factor is divided by
} HalfRange;

HalfRange half_range_start(Kernel *kernel);
// The words of these floats, in the type of the kernel's matrices.
Value half_range_round(Kernel *kernel, HalfRange range, Value floats);
// Undoes the factor's scaling in a sum of its products.
Value half_range_restore(Kernel *kernel, HalfRange range, Value sums);

// What the workgroup does between the first two is repeated if a factor did not fit, and what it
// does between the last two is done once, after that. `words` is free shared memory of i32, with a
// word for each range of each subgroup, and is free again afterwards. The first returns `again`.
Value half_ranges_attempt(Lowering *lowering, const HalfRange *ranges, int count);
void half_ranges_accept(Lowering *lowering, const HalfRange *ranges, int count, Value again,
                        const Memory *words);
void half_ranges_end(Lowering *lowering, Value again);
