// Room for an arena's first allocations, for jobs so small that clearing a whole chunk would cost
// more than they do.
#pragma once

#include "base/arena.h"

typedef struct {
    _Alignas(16) char bytes[3 << 10];
} ArenaStart;

// `start` is zeroed, and outlives the arena.
static inline Arena arena_in(ArenaStart *start) {
    return (Arena){.next = start->bytes, .left_bytes = sizeof start->bytes};
}
