// A model's file as `run` and `bench` need it: compiled here, for one device.
#pragma once

#include "runner/program.h"
#include "submit/model_file.h"

// A function compiled for one target. It lives in the model file's arena.
typedef struct {
    ProgramParts parts; // with the file's weights; its plan's lines are those of the file
    Target demands;     // what they need, all together
} CompiledFunction;

// Compiles through the embedded farm, which gets no weights and keeps no history of this. When all
// is cached, no server or worker starts. The function's graph is not used.
Status compiled_function_get(ModelFile *file, const ModelFunction *function, const Target *target,
                             CompiledFunction *compiled, Error *error);
