// The distinct executables of a plan, and how each is launched.
#pragma once

#include "compiler/compiler.h"
#include "compiler/plan/outline.h"
#include "compiler/schedule/schedule.h"

typedef struct {
    Digest outlined; // of its text without a schedule
    Bytes text;
    Executable executable;
    Launch launch;
} CatalogEntry;

typedef struct {
    Graph *graph;
    const Target *target;
    Plan *plan;
    const StoredSchedules *stored; // or NULL
    LIST(CatalogEntry) entries;    // one for each of plan->executables
} Catalog;

typedef struct {
    int number;    // of its executable
    Launch launch; // in terms of the graph's sizes
} Dispatch;

typedef LIST(Dispatch) Dispatches;

// How to run an outline. Its executable is added if it is new. Where a stored schedule fits only
// some sizes, there is a second dispatch for the others, and in each call one of the two is empty.
Status catalog_dispatches(Catalog *catalog, const Outline *outline, int line,
                          Dispatches *dispatches, Error *error);
