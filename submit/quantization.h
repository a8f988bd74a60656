// What --quantize does in the client: it rounds weights, and names them in the recipes.
#pragma once

#include "compiler/graph/block_format.h"
#include "submit/model_file.h"

// Replaces tensors of file->weights, and rewrites each function's graph and recipe. It warns on
// standard error of each weight that it leaves for its values, and if it changes none.
Status model_file_quantize(ModelFile *file, const BlockFormat *format, Error *error);
