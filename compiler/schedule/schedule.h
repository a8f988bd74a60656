// Schedules: from an executable to a kernel in the loop IR, for one target.
#pragma once

#include "compiler/graph/executable.h"
#include "compiler/loop/loop.h"

// How to dispatch the kernel, as sizes over the executable's symbols.
typedef struct {
    const Expr *tiles;
    union {
        const Expr *scratch_bytes; // CPU: of each thread
        const Expr *trips;         // GPU: the most that all the loops of one invocation take
    };
} Launch;

// Sharding asks for the launch alone, and compiling for the kernel. Both are pure functions of the
// executable and the target, so they agree.
Launch cpu_launch(const Executable *executable, const Target *target);
Kernel *cpu_schedule(const Executable *executable, const Target *target);

Launch gpu_launch(const Executable *executable, const Target *target);
Kernel *gpu_schedule(const Executable *executable, const Target *target);
