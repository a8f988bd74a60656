// Writes one call of a random graph as files, for `croft run` on another machine:
//   model.mlir, input0.npy ..., expected0.npy ...
//   weights.safetensors, if the graph has weights
//   tolerances.txt, with the absolute error that each result may have, one a line
#pragma once

#include "compiler/reference/reference.h"
#include "tests/random/generator.h"

Status case_folder_write(const char *folder, Generator *generator, const ReferenceTensor *arguments,
                         const ReferenceTensor *results, Error *error);
