// Connects --infeed and --outfeed to the queues among a function's ports.
#pragma once

#include "values/call_values.h"

// Start it as {0}.
typedef struct {
    Arena *arena;
    TextList outfeed_files;
    const NamedTypes *input_types, *result_types;
    int own_inputs, own_results; // how many ports come before the queues
    HostTensor *inputs;          // all of them; the caller fills in the function's own
    Buffer *storage;             // by input
} Feeds;

// Reads the infeed's files. The types must outlive `feeds`.
Status feeds_open(Feeds *feeds, Arena *arena, TextList infeed, TextList outfeed_files,
                  const NamedTypes *inputs, const NamedTypes *results, Error *error);
// If a call put more items than there was room for, makes room and sets `again`.
Status feeds_make_room(Feeds *feeds, const HostTensor *results, bool *again, Error *error);
// Writes what a call put to the outfeed's files. With none, appends each item's text to `printed`.
Status feeds_deliver(const Feeds *feeds, const HostTensor *results, TextList *printed,
                     Error *error);
void Feeds_release(Feeds *feeds);
