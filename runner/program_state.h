// What program.c, which sets a program up, shares with program_call.c, which interprets it.
#pragma once

#include "runner/program.h"
#include "runner/program_checks.h"

// One of the plan's buffers.
typedef struct {
    DeviceBuffer *buffer; // what views refer to; it may be longer than `bytes`
    int64_t bytes;
    DeviceBuffer *owned;
    int64_t peak_bytes;     // the most of `owned` that was asked for since program_give_back
    const PlanState *state; // of a result that has the memory of a donated input; otherwise NULL
} Slot;

struct Program {
    Arena arena;
    Device *device;
    const Plan *plan;
    DeviceKernel **kernels;
    Slot *slots;
    int64_t *registers;
    DeviceBuffer *empty;             // stands for a buffer that is not allocated yet
    DeviceBuffer *host_inputs;       // for each input that is used where it is
    Buffer *host_results;            // for each result that the host cannot read where it is
    int *result_numbers;             // for each buffer; negative unless it is a result
    const PlanState **result_states; // for each result; NULL if it is in none
    Checks checks;
    Seed seed; // of the call that is running
    // Room for the operands of any step.
    DeviceView *views;
    int64_t *scalars;
    // For program_give_back.
    bool dynamic;               // calls may differ in the memory that they need
    LIST(int32_t) call_buffers; // those that a call sizes
    int64_t last_need_bytes;
};

// Gives the slot `bytes` undefined bytes, in the buffer that it has if that will do.
Status program_resize(Program *program, Slot *slot, int64_t bytes, Error *error);
// Finds or puts the slot's first `bytes` in the host's memory, by the device's next `finish`.
Status program_fetch(Program *program, const Slot *slot, int64_t bytes, Buffer *storage,
                     const void **data, Error *error);
// Sizes a work or result buffer, as PLAN_ALLOCATE does.
Status program_allocate(Program *program, int32_t number, int64_t bytes, const ProgramCall *call,
                        Error *error);
// Gives the inputs of states their spare room, once they are bound.
Status program_bind_states(Program *program, const ProgramCall *call, Error *error);
// Runs a PLAN_REUSE.
Status program_reuse(Program *program, const PlanStep *step, const ProgramCall *call, Error *error);
// `usage` may be NULL.
Status program_dispatch(Program *program, const PlanStep *step, ProgramUsage *usage, Error *error);
