// A model that is MLIR text, in any dialect.
#pragma once

#include "compiler/import/import.h"
#include "compiler/import/mlir/module.h"

// These do what the functions of import.h do, for this format.
Status mlir_model_parse(Bytes text, Model *model, Error *error);
Status mlir_model_verify(Model *model, Error *error);
Status mlir_model_import(Model *model, const char *function, Arena *arena, Graph **graph,
                         Error *error);
