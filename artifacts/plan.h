// The plan: the host program of one function for one target. It is a small register program over
// 64-bit integers and numbered buffers, and one interpreter runs it on every device.
#pragma once

#include "base/arena.h"
#include "base/digest.h"
#include "base/element.h"

// Each call starts with Plan.registers as the registers' values.
typedef int32_t Register;

typedef enum {
    PLAN_BUFFER_INPUT,    // the caller's; written only as the result of a PlanState
    PLAN_BUFFER_WEIGHT,   // from the build, by name; never written
    PLAN_BUFFER_CONSTANT, // bytes inside the plan; never written
    PLAN_BUFFER_DERIVED,  // written by one initializer, and only read after that
    PLAN_BUFFER_WORK,     // sized by PLAN_ALLOCATE; a device may keep it between calls
    PLAN_BUFFER_RESULT,   // sized by PLAN_ALLOCATE or PLAN_REUSE, and handed to the caller
} PlanBufferKind;

typedef struct {
    PlanBufferKind kind;
    int64_t bytes;       // of a weight, a constant or a derived buffer
    const char *name;    // of a weight: the name of its graph node
    const uint8_t *data; // of a constant
    bool looked_up;      // most calls read little of it, as of a table of embeddings
} PlanBuffer;

// An input or a result. Each has a buffer of its own, in row-major order, and dense unless a
// PlanState gives it spare room.
typedef struct {
    const char *name; // "" if it has none
    TensorType type;
    int32_t buffer;
    // An input's dynamic sizes are written to these before the first step (its static sizes are
    // checked, and their registers unused). All of a result's are read after the last step.
    Register sizes[MAX_RANK];
} PlanPort;

// A result whose rank varies has the largest in its type, and this size for the axes that it lacks.
enum { PLAN_NO_AXIS = -1 };

// An input, and a result that may take over its memory in a call that donates it. No port is in
// two.
typedef struct {
    int32_t input, result;
    // The axis along which the result grows, or PLAN_NO_AXIS. Both then lie in their buffers as if
    // that axis were longer by their spare positions.
    int32_t axis;
    Register input_spare;  // written before the first step
    Register result_spare; // written by PLAN_REUSE, and read after the last step
    // A value that a check refuses could make the plan overwrite the wrong elements of the input.
    // So no step writes the input's memory until the checks before that step have held.
    bool awaits_checks;
} PlanState;

enum { PLAN_MAX_SPARE = 1 << 30 };

// A range of a buffer, in bytes. It may be empty.
typedef struct {
    int32_t buffer;
    Register offset;
    Register length;
    bool written;
} PlanView;

typedef enum {
    // a = b OP c. Overflow fails the call. Division rounds down; a divisor below 1 counts as 1.
    PLAN_ADD,
    PLAN_MULTIPLY,
    PLAN_DIVIDE,
    PLAN_MODULO,
    PLAN_MINIMUM,
    PLAN_MAXIMUM,
    PLAN_LESS,
    PLAN_EQUAL,
    PLAN_MOVE,         // a = b
    PLAN_ASSERT,       // if a is 0, fail with `message`, where {N} stands for scalars[N]
    PLAN_ALLOCATE,     // buffer `number` gets a bytes; its contents are lost
    PLAN_COPY,         // views[1] = views[0]; they have one length, and do not overlap
    PLAN_READ,         // a = the integer in views[0], whose ElementType is `number`
    PLAN_DISPATCH,     // executable `number` on views and scalars: a tiles, b bytes of scratch
                       // (on a GPU, b bounds the loop trips of one invocation)
    PLAN_JUMP,         // go to step `number`, which may be the end
    PLAN_JUMP_IF_ZERO, // the same, if a is 0
    // Unless a <= x < b for the i64 x in views[0], fail with `message`, where {0} stands for x and
    // {1} for c. The steps up to the next PLAN_READ may run first.
    PLAN_CHECK,
    PLAN_SEED, // a = word b of the call's seed: see base/seed.h
    // The result of state `number` is sized like its input, but with b positions along the axis if
    // there is one. If the input is donated and has the room, it gets the input's memory, and a =
    // 0.
    // Otherwise it gets other memory, whose contents are undefined, and a = 1.
    PLAN_REUSE,
} PlanOp;

enum { PLAN_OP_COUNT = PLAN_REUSE + 1 };

// What a step's `number` stands for.
typedef enum {
    PLAN_NUMBER_UNUSED,
    PLAN_NUMBER_BUFFER,
    PLAN_NUMBER_ELEMENT,
    PLAN_NUMBER_EXECUTABLE,
    PLAN_NUMBER_STEP,
    PLAN_NUMBER_STATE,
} PlanNumber;

typedef struct {
    const char *name;
    int registers; // it uses this many of a, b and c
    bool assigns;  // to a
    int views;     // negative for any number
    PlanNumber number;
} PlanOpInfo;

const PlanOpInfo *plan_op_info(PlanOp op);

typedef struct {
    PlanOp op;
    Register a, b, c;
    int32_t number;
    int32_t line; // in the source; 0 if none
    const char *message;
    LIST(PlanView) views;
    LIST(Register) scalars;
} PlanStep;

typedef struct {
    Digest digest;    // of its canonical text
    const char *name; // says what it does, such as "contraction_128x768x768"
    int32_t line;     // of its first use
    int64_t cost;     // a guess at its compile time, for ordering jobs
    int64_t flops;    // of its first dispatch; 0 if sizes are dynamic
    int64_t bytes;    // that its first dispatch reads and writes; 0 if sizes are dynamic
} PlanExecutable;

typedef LIST(PlanStep) PlanSteps;

typedef struct {
    const char *function;
    LIST(PlanPort) inputs;
    LIST(PlanPort) results;
    LIST(PlanBuffer) buffers;
    LIST(int64_t) registers;
    LIST(PlanExecutable) executables;
    // Work on weights alone: dispatches, in order, that see the registers' first values, read
    // weights, constants and derived buffers, and write derived buffers that no other step writes.
    PlanSteps initializers;
    PlanSteps steps;
    LIST(PlanState) states;
    // Empty, unless the compiler has proved that the rows of a call are independent. Then it has
    // the axis of the rows for each input and then each result, or PLAN_NO_AXIS for a port that all
    // rows share. Calls may be joined along those axes if they differ in no other size and in no
    // shared input, each has one number of rows for all its inputs, and no input is empty. A result
    // then holds the same number of positions for each row, in order of row.
    LIST(int32_t) row_axes;
} Plan;

void plan_encode(const Plan *plan, Buffer *bytes);
// Reads and verifies a plan. It lives in `arena`, and does not point into `bytes`.
Status plan_decode(Arena *arena, Bytes bytes, Plan *plan, Error *error);
// The version of the format that a plan which plan_decode accepts is written in.
int64_t plan_format(Bytes bytes);
// The newest that this croft reads.
int plan_newest_format(void);
// Checks all that can be known without running it.
Status plan_verify(const Plan *plan, Error *error);
void plan_print(const Plan *plan, Buffer *text);
// One step, with no line end. With `registers`, it shows their values in place of their names.
void plan_print_step(const Plan *plan, const PlanStep *step, const int64_t *registers,
                     Buffer *text);
