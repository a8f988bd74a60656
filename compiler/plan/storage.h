// Decides where each tensor lives: which ones share memory, and what must be copied.
#pragma once

#include "artifacts/plan.h"
#include "compiler/graph/graph.h"

// Memory that holds one tensor after another, as they are updated in place or carried by a loop.
typedef struct Storage {
    PlanBufferKind kind;
    ElementType type;
    const Expr *bytes;
    Tensor *stand_in;       // see storage_stand_in
    const Node *owner;      // of an input or a weight
    struct Storage *merged; // into which it was merged, or NULL
    bool gathered, scanned; // a map reads it at positions from data; anything else reads it
    bool rare;              // it belongs to a rare block
    bool of_case;           // it is a result of a case
    bool sized_by_case;     // and the case's block finds its size
    bool merged_by_case;    // it was merged into a result of a case
    struct Storage *source; // that it starts as a copy of, or NULL
    int first, last;        // the times between which it is in use

    // Where the plan puts it.
    int32_t buffer;
    const Expr *offset;
    int port;             // of an input or a result: its number
    struct Storage *heir; // of an input: the result that may take over its memory, or NULL
    int state;            // if it has a heir: their number among the plan's states
} Storage;

typedef struct {
    Storage *from, *to;
} Copy;

typedef LIST(Copy) Copies;

// What happens around a node or at the end of a block.
typedef struct {
    LIST(Storage *) created;
    Copies before;
    Copies *after_blocks; // one list for each of the node's blocks
} Moves;

typedef struct {
    LIST(Storage *) storages;
    LIST(Storage *) of_tensor; // by id; NULL for what stays inside an executable
    Moves *of_node;            // in the order in which nodes start
    Moves at_end;
    Storage **of_result;
    Copies input_copies; // those of an input, to storage that holds nothing yet
} StoragePlan;

StoragePlan storage_assign(Graph *graph);
// Follows merges.
Storage *storage_of(const StoragePlan *plan, const Tensor *tensor);
Storage *storage_resolve(Storage *storage);
// Whether each block of its case gives it memory, at the point where that block first writes it.
bool storage_is_late(Storage *storage);
// Whether no storage that it was merged into has memory by the time that it is first written.
bool storage_needs_memory(const Storage *storage);
// A vector that stands for whatever the storage holds.
Tensor *storage_stand_in(Graph *graph, StoragePlan *plan, Storage *storage);

// Gives offsets to storages so that those in use at one time lie apart, and returns the total.
// With `overlaps`, small ones also lie apart from those of nearby times, so that kernels can
// overlap.
const Expr *storage_lay_out(Graph *graph, bool overlaps, Storage *const *storages, int count);
