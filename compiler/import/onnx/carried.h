// The values that a loop carries from turn to turn. A graph's loop keeps its shapes, so a value
// whose shape changes lives in a larger tensor, its room, and the loop's state is those rooms and
// the sizes in use.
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
    Tensor *start;      // what its room holds at first; NULL if it has no state
    const Expr *growth; // along `axis` in each turn, or at most that for a stack; or NULL
    int axis;
    uint32_t varying; // bit N: the state has its size along axis N
    int appended;     // to a sequence, in each turn
    bool inspected;   // set when the body reads a sequence
} Carried;

// A turn that is translated into a block of its own, and then thrown away.
typedef struct {
    int symbols; // how many there were before it
    const Expr *number;
    Block *block;
    // Sizes that may be equal from turn to turn are taken to be, which each turn then checks.
    bool strict;
} Trial;

// A carried value in one turn.
typedef struct {
    Tensor *room, *held; // NULL if it has no state
    const OnnxValue *before, *after;
} Passage;

typedef enum { FIT_SAME, FIT_CHANGED, FIT_NONE } Fit;

Carried carried_from(const OnnxValue *initial);
// Whether the size of its room is only found by running the loop.
bool carried_is_elastic(const Carried *carried);
// Gives up the fixed growth, if it has one.
void carried_make_elastic(Carried *carried);
// Whether the body does more to a sequence without a stack than either read it or append to it.
bool carried_is_reworked(const Carried *carried, const OnnxValue *after);
// Changes how it is carried, to follow what a trial did to it.
Fit carried_adapt(const Call *call, const Trial *trial, Carried *carried, const Passage *passage);
// The shape in the first turn. Returns whether it is known before the loop starts.
bool trial_first_shape(const Call *call, const Trial *trial, const Tensor *tensor, Shape *shape);

// Appends its first state, with room for `count` turns of growth. If it is elastic, each size of
// its room that varies is the next of `capacities`.
void carried_begin(const Call *call, const Carried *carried, const Expr *count,
                   const Expr *const **capacities, TensorList *state);
// Its passage through turn `number`, but for `after`. Its tensors are the next ones of `state`.
Passage carried_enter(const Call *call, Carried *carried, const Expr *number,
                      Tensor *const **state);
// Counts what the turn appended to it, and appends what the loop must gather for that.
void carried_gather(const Call *call, Carried *carried, const Passage *passage,
                    TensorList *gathered);
// Appends its state after turn `number`. What does not fit in an elastic room is left out, and the
// sizes show that.
void carried_leave(const Call *call, const Carried *carried, const Passage *passage,
                   const Expr *number, TensorList *state);
// Its value after `count` turns. `stacks` has one for each tensor that a turn gathered for it.
const OnnxValue *carried_end(const Call *call, Carried *carried, const Expr *count,
                             Tensor *const **state, TensorList stacks);
