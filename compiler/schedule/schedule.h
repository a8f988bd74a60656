// Schedules: from an executable to a kernel in the loop IR, for one target.
//
// A back end's Scheduler makes every decision through a Chooser, and returns a plan and the launch
// that follows from it. Emitting reads the plan and decides nothing. Sharding takes the launch and
// compiling the kernel; they agree, since the executable's text holds any record that was given.
#pragma once

#include "compiler/schedule/chooser.h"
#include "compiler/schedule/lower.h"

// How to dispatch the kernel, as sizes over the executable's symbols.
typedef struct {
    const Expr *tiles;
    union {
        const Expr *scratch_bytes; // CPU: of each thread
        const Expr *trips;         // GPU: the most that all the loops of one invocation take
    };
    // NULL, or an i1: whether every device can run it at these sizes. The passes see to that for
    // the cost model's schedule, so that one takes the calls which a stored one cannot.
    const Expr *fits;
} Launch;

// It lives in the executable's arena.
typedef struct Schedule Schedule;
struct Schedule {
    Launch launch;
    void (*emit)(Lowering *lowering, const Schedule *schedule);
    const void *plan;    // for `emit`
    Decisions decisions; // schedule_plan adds these
};

typedef Schedule Scheduler(const Executable *executable, const Target *target, Chooser *chooser);

Scheduler cpu_schedule;
Scheduler gpu_schedule;

// `record` replaces the cost model's guesses, and may be NULL. STATUS_INVALID: it is malformed, or
// does not apply to this executable and target.
Status schedule_plan(const Executable *executable, const Target *target, const char *record,
                     Schedule *schedule, Error *error);
// The same with a chooser of the caller's, which holds any refusal afterwards.
Schedule schedule_choose(const Executable *executable, const Target *target, Chooser *chooser);
Kernel *schedule_emit(const Executable *executable, const Target *target, const Schedule *schedule);
