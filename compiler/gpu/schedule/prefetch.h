// Values whose loads are issued one trip of a loop ahead. Registers hold the words as they came
// from memory, so nothing waits for them until the values are worked out.
#pragma once

#include "compiler/schedule/lower.h"

typedef struct {
    const Expr *load;
    Value variable;
} Prefetched;

typedef struct {
    Lowering *lowering;
    const Expr *trip; // a counter, which stands for the trip in all that is prefetched
    LIST(Prefetched) loads;
} Prefetch;

Prefetch prefetch_start(Lowering *lowering, const Expr *trips);
// Declares variables for the loads of `value`, and returns what to give to prefetch_take.
const Expr *prefetch_add(Prefetch *prefetch, const Expr *value);
void prefetch_issue(const Prefetch *prefetch, const Expr *trip);
// `trip` was the last to be issued.
Value prefetch_take(const Prefetch *prefetch, const Expr *value, const Expr *trip);
