// Reads `loc(...)` on demand: the parser only notes where each one is.
#pragma once

#include "compiler/import/mlir/module.h"

// `location` is the text inside a `loc(`, or NULL. Both return NULL if it has no such thing.
// The innermost place in the user's program, as "FILE:LINE:COLUMN".
const char *mlir_location_origin(Module *module, const char *location);
// The name in `loc("name")`.
const char *mlir_location_name(Module *module, const char *location);
