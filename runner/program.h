// A plan with its variants and weights on a device, ready to be called many times. It needs no
// store and no farm. One thread at a time uses the programs of one device.
#pragma once

#include "artifacts/plan.h"
#include "base/host_tensor.h"
#include "base/seed.h"
#include "runner/device.h"
#include "runner/pitch.h"

typedef struct Program Program;

// The plan and the contents must outlive the program; the two arrays and the variants need not.
typedef struct {
    const Plan *plan;      // verified
    const Bytes *variants; // the code of each of plan->executables
    // For each of plan->buffers. A weight's bytes, unless nothing that runs will read it. A derived
    // buffer's bytes if they are known: an initializer runs only if what it writes is needed, and
    // has NULL data here. Other entries are ignored. NULL stands for an array of empty entries.
    const Bytes *contents;
    // Unless it is NULL, it hears of each of the contents that initializers read and calls read
    // little of, once they have, and of those that a GPU has copied, so that the owner can give
    // their memory back.
    void (*spent)(void *owner, int32_t buffer, Bytes part);
    void *owner;
    // Gives a CPU its own copy of the weights, and tells `spent`. Huge pages stream faster than a
    // mapped file, which starts sooner and is shared between processes.
    bool copies_weights;
} ProgramParts;

// Loads the variants, places the weights, and runs the initializers. It shares the device.
Status program_open(Device *device, const ProgramParts *parts, Program **program, Error *error);

typedef Program *OpenProgram;
void OpenProgram_release(OpenProgram *open);

// Receives the contents of a derived buffer, which then go away.
typedef Status DerivedReceiver(void *context, int32_t buffer, Bytes contents, Error *error);

// Runs the initializers that program_open would, and hands over each derived buffer that the steps
// read, without ever holding them all.
Status program_derive(Device *device, const ProgramParts *parts, DerivedReceiver *receive,
                      void *context, Error *error);

typedef struct {
    double seconds;
    int64_t count;
    int64_t view_bytes;
} ProgramUsage;

// Ways to watch a call. Each may be NULL.
typedef struct {
    // Hears each step as a line of text, with its registers' values, before the step runs.
    void (*trace)(void *context, const char *line);
    void *context;
    // For each of plan->executables, and then one more for copies. A call adds to these.
    ProgramUsage *usage;
} ProgramWatch;

// Takes one tensor for each of plan->inputs, and checks its type. Fills in one for each of
// plan->results, whose data lasts until the next call, and cannot be that call's input. `watch`
// may be NULL. After a failure the program can be called again.
Status program_call(Program *program, const HostTensor *inputs, HostTensor *results,
                    const ProgramWatch *watch, Error *error);

// What a call may do with one of plan->states.
typedef struct {
    int64_t spare; // positions that the resident input has to spare along the state's axis
    bool writable; // the input is resident, no other input shares it, and it may be written
    bool grows;    // a result that gets other memory gets room to grow in
    bool copied;   // set by the call if the result got other memory, and the input was copied there
} Donation;

// A call in parts, for callers that choose where tensors lie.
typedef struct {
    const HostTensor *inputs;
    // Unless it is NULL, an entry for each input: a buffer of the device that stands for the
    // input's data, or NULL.
    DeviceBuffer *const *resident;
    // Unless it is NULL, it is asked each time that the plan sizes a result. It gives a buffer of
    // at least `bytes` that no input shares, or NULL for the program's own.
    Status (*place)(void *context, int result, int64_t bytes, DeviceBuffer **buffer, Error *error);
    void *context;
    const ProgramWatch *watch; // may be NULL
    Seed seed;
    Donation *donations; // NULL, or one for each of plan->states
} ProgramCall;

// Runs the plan. Its work may still be queued, so program_finish follows unless this fails.
Status program_start(Program *program, const ProgramCall *call, Error *error);

typedef struct {
    TensorType type;
    DeviceView view; // with its spare room
    Pitch pitch;     // it has spare room only if its donation allowed that
    bool in_place;   // it lies in the buffer of its state's input, which was writable
} ProgramResult;

// A result of the last call, and where it lies.
Status program_result(const Program *program, int number, ProgramResult *result, Error *error);
// Waits for the device. Unless `results` is NULL, it fills them in as program_call does.
Status program_finish(Program *program, HostTensor *results, Error *error);

enum { PROGRAM_KEPT_FACTOR = 4, PROGRAM_KEPT_BYTES = 32 << 20 };

// A program keeps a call's memory for the next. After each call whose results have been taken, this
// frees it, unless it is within PROGRAM_KEPT_FACTOR times, and PROGRAM_KEPT_BYTES more, of what
// both of the last two calls needed.
void program_give_back(Program *program);

// Fills in, for each of the plan's buffers, whether a call reads or writes it.
void program_find_used_buffers(const Plan *plan, bool *used);
