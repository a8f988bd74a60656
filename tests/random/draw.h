// Draws each executable's schedule at random, among all the records that apply to it.
#pragma once

#include "compiler/compiler.h"
#include "tests/random.h"

typedef struct {
    Arena *arena;
    const Target *target;
    Random random;
    LIST(const char *) records; // those that were drawn, for a failure's report
} Draw;

// Has the passes of `graph` leave some guesses. It uses up `twin`, which is the same graph.
Status draw_passes(Draw *draw, Graph *twin, Graph *graph, Error *error);
StoredSchedules draw_schedules(Draw *draw);
