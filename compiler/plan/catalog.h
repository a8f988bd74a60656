// The distinct executables of a plan, and how each is launched.
#pragma once

#include "artifacts/plan.h"
#include "compiler/plan/outline.h"
#include "compiler/schedule/schedule.h"

typedef struct {
    Bytes text;
    Executable executable;
    Launch launch;
} CatalogEntry;

typedef struct {
    Graph *graph;
    const Target *target;
    Plan *plan;
    LIST(CatalogEntry) entries; // one for each of plan->executables
} Catalog;

// Gives the number of the outline's executable, which is added if it is new.
Status catalog_find(Catalog *catalog, const Outline *outline, int line, int *number, Error *error);
// An executable's launch in terms of the graph's sizes.
Launch catalog_launch(const Catalog *catalog, int number, const Outline *outline);
