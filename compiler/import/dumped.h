// An executable that `croft dump` wrote, as a model of its own with one function.
//
// Its inputs are the dispatch's scalars, as i64, and then the bindings that it reads. Its results
// are the bindings that it writes. Each binding is a vector, in the layout that the executable
// expects.
#pragma once

#include "compiler/graph/graph.h"

bool dumped_is_executable(Bytes file);
Status dumped_import(Bytes text, Arena *arena, Graph **graph, Error *error);
