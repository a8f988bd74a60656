// Calls on the reference device, which interprets the graph of a model's file, or that of a pulled
// build's source.
#pragma once

#include "compiler/reference/reference.h"
#include "runner/cache/opening.h"
#include "submit/model_file.h"

// Start it as {0}, or with its first two members.
typedef struct {
    Graph *graph;          // with its weights bound
    const ModelFile *file; // that has the weights; NULL for a build
    PulledBuild build;
    Model source;
    Bytes *weights;           // the contents of each of the manifest's
    Arena arena;              // of the last call
    ReferenceTensor *results; // NULL unless it succeeded
} ReferenceModel;

// `function` is NULL for the default.
Status reference_model_open_build(ReferenceModel *model, BuildRequest *request, const char *operand,
                                  const char *function, const FarmAccess *farm, Error *error);
// The data of `results` lasts until the next call.
Status reference_model_call(ReferenceModel *model, const HostTensor *inputs, int input_count,
                            Seed seed, HostTensor *results, Error *error);
void ReferenceModel_release(ReferenceModel *model);
