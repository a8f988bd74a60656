// Replicas and feeds. A function that uses either is expanded, before it is translated, into a
// plain one that does the work of all replicas, so that every device runs it as it runs any other.
//
// Its arguments are those of replica 0, then those of replica 1, and so on; and its results
// likewise. The ports of its feeds, which artifacts/feed.h describes, come after them.
#pragma once

#include "compiler/import/mlir/edit.h"

// The verified function itself if there is nothing to expand. Check the module's report.
const Operation *replicas_expand(const Operation *function);

// feeds.c: the queues of one function, with one for each direction, type of item and replica.
typedef struct {
    bool outward;
    const Type *item;
    int replica;
    MlirValue *argument;
    MlirValue *items; // an outfeed's cell
    MlirValue *count; // the cell that counts what was taken or put
} Queue;

typedef struct {
    Editor *editor;
    Region start; // makes the cells
    LIST(Queue) queues;
} Feeds;

// What `op`, an infeed or an outfeed, does for one replica. Returns the results.
MlirValueList feeds_expand(Feeds *feeds, const Operation *op, MlirValueList operands, int replica);
// Adds the ports of the queues to the editor's arguments and to `results`.
void feeds_finish(Feeds *feeds, MlirValueList *results);
