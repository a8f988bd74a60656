// The values that a loop carries from iteration to iteration. A graph's loop keeps its shapes, so a
// value whose shape changes lives in a larger tensor, its buffer, and the loop's state is those
// buffers and the sizes in use.
#pragma once

#include "compiler/import/onnx/sequence.h"

typedef enum {
    CARRY_TENSOR,
    // A sequence that the body only reads or only appends to, or an empty optional. It has no
    // state: what is appended is gathered like a scan output.
    CARRY_APPENDED,
    // A sequence that the body only appends to, with elements that differ in size along one axis.
    // The state holds them joined, and where each ends is gathered.
    CARRY_JOINED,
    // Any other sequence, as a stack of its elements.
    CARRY_STACK,
} CarryKind;

typedef struct {
    CarryKind kind;
    const OnnxValue *initial;
    Tensor *start;      // what its buffer holds at first; NULL if it has no state
    const Expr *growth; // along `axis` in each iteration, or at most that for a stack; or NULL
    int axis;
    uint32_t varying; // bit N: the state has its size along axis N
    int appended;     // to a sequence, in each iteration
    bool inspected;   // set when the body reads a sequence
} Carried;

// An iteration that is translated into a block of its own, and then thrown away.
typedef struct {
    int symbols; // how many there were before it
    const Expr *number;
    Block *block;
    // Sizes that may be equal from iteration to iteration are taken to be, which each iteration
    // then checks.
    bool strict;
} Trial;

// A carried value in one iteration.
typedef struct {
    Tensor *buffer, *held; // NULL if it has no state
    const OnnxValue *before, *after;
} Passage;

typedef enum { FIT_SAME, FIT_CHANGED, FIT_NONE } Fit;

Carried carried_from(const OnnxValue *initial);
// Whether the size of its buffer is only found by running the loop.
bool carried_is_elastic(const Carried *carried);
// Gives up the fixed growth, if it has one.
void carried_make_elastic(Carried *carried);
// Whether the body does more to a sequence without a stack than either read it or append to it.
bool carried_is_reworked(const Carried *carried, const OnnxValue *after);
// Changes how it is carried, to follow what a trial did to it.
Fit carried_adapt(const Call *call, const Trial *trial, Carried *carried, const Passage *passage);
// The shape in the first iteration. Returns whether it is known before the loop starts.
bool trial_first_shape(const Call *call, const Trial *trial, const Tensor *tensor, Shape *shape);

// Appends its first state, with space for `count` iterations of growth. If it is elastic, each size
// of its buffer that varies is the next of `capacities`.
void carried_begin(const Call *call, const Carried *carried, const Expr *count,
                   const Expr *const **capacities, TensorList *state);
// Its passage through iteration `number`, but for `after`. Its tensors are the next ones of
// `state`.
Passage carried_enter(const Call *call, Carried *carried, const Expr *number,
                      Tensor *const **state);
// Counts what the iteration appended to it, and appends what the loop must gather for that.
void carried_gather(const Call *call, Carried *carried, const Passage *passage,
                    TensorList *gathered);
// Appends its state after iteration `number`. What does not fit in an elastic buffer is left out,
// and the sizes show that.
void carried_leave(const Call *call, const Carried *carried, const Passage *passage,
                   const Expr *number, TensorList *state);
// Its value after `count` iterations. `stacks` has one for each tensor that an iteration gathered
// for it.
const OnnxValue *carried_end(const Call *call, Carried *carried, const Expr *count,
                             Tensor *const **state, TensorList stacks);
