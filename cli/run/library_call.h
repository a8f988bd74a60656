// Calls of a model through croft.h, with memory for their results that is kept from call to call.
#pragma once

#include "base/host_tensor.h"
#include "base/seed.h"
#include "runner/cpu/memory.h"
#include "runner/library/croft.h"
#include "values/ports.h"

// Start it as {0}.
typedef struct {
    CroftModel *model; // which it closes
    CroftTensor *inputs, *results;
    bool resident; // the inputs are on the device, and the results stay there
    Heap heap;
    HeapBlock *memory; // for each result, once its size is known
} LibraryCall;

// Once `model` is set.
Status library_call_prepare(LibraryCall *call, Arena *arena, Error *error);
// Every failure of a call has the same exit status.
Status library_outcome(CroftStatus status, const CroftError *told, Error *error);
NamedTypes library_ports(Arena *arena, const CroftModel *model, const CroftPort *ports, int count);
// The data is borrowed.
void library_call_set_inputs(LibraryCall *call, const HostTensor *inputs);
Status library_call_make(LibraryCall *call, Seed seed, Error *error);
// Moves the inputs to the device for all later calls, which leave their results there.
Status library_call_keep_on_device(LibraryCall *call, CroftDevice *device, Error *error);
// The last call's results, whose data lasts until the next.
Status library_call_fetch(LibraryCall *call, HostTensor *results, Error *error);
void LibraryCall_release(LibraryCall *call);
