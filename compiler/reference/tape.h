// A compute or scatter node as straight-line code, which runs a batch of its domain's points at a
// time so that interpreting it costs little for each element.
#pragma once

#include "compiler/graph/graph.h"

// A tensor's elements and sizes at one moment.
typedef struct {
    void *data;
    int64_t count;
    int rank;
    int64_t dims[MAX_LOOPS];
} TensorView;

// Where a value is kept: for each point of a batch, or once if all the points share it.
typedef struct {
    int number;
    int mask; // of a lane's number: all ones, or zero if the value is shared
} Slot;

typedef LIST(Slot) SlotList;

typedef struct {
    const Expr *expr;
    Slot result;
    Slot *operands;
    int input; // of a read or a load
} Entry;

// Entries that run together, and the slots of the expressions that they were recorded for.
typedef struct {
    LIST(Entry) entries;
    SlotList roots;
} Section;

typedef struct {
    const Node *node;
    TensorList inputs; // that its expressions read
    int slot_count;
    // The first slot of each run of leaves. `spare` holds the next states while the old are needed.
    int indices, steps, states, items, spare;
    // All that depends on no step, state or item is in `initials`, which runs once for a batch.
    Section initials, fold_items, nexts, places, values;
    bool independent; // each fold is `state OP item`
} Tape;

// The tape lives in the graph's arena.
Tape *tape_record(Graph *graph, Node *node);

typedef struct {
    const int64_t *symbols;
    const TensorView *inputs;  // one for each of the tape's
    const TensorView *results; // a scatter's already hold its operands
    TensorView domain, steps;  // with no data
} TapeCall;

Status tape_run(const Tape *tape, const TapeCall *call, Error *error);
