// A pulled build as the reference device runs it: from its source, with the build's weights.
#pragma once

#include "compiler/import/import.h"
#include "runner/pulled.h"

// It lives as long as the build and the model.
typedef struct {
    Graph *graph;   // with its weights bound
    Bytes *weights; // the contents of each of the manifest's
} PulledGraph;

// Parses the source into `model`, and imports the function called `wanted`: NULL for the default.
Status pulled_graph_open(const Cache *cache, PulledBuild *build, const char *wanted, Model *model,
                         PulledGraph *opened, Error *error);
