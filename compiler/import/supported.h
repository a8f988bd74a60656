// The operations that the importers know, as their own tables have them.
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name;
    const char *advice; // the way round it, if it is refused; otherwise NULL
    int since;          // the first ONNX opset in which it is read; 0 for all
} KnownOp;

// An ONNX domain, an MLIR dialect under all its names, or the targets of custom calls.
typedef struct {
    const char *format;
    const char *name;
    LIST(KnownOp) ops;
} OpSet;

typedef LIST(OpSet) OpSets;

// The sets of one format are together, and each has its operations in order of name.
OpSets supported_op_sets(Arena *arena);

// Each importer adds its own. Of two operations with one name in a set, the first counts.
void op_sets_add(Arena *arena, OpSets *sets, const char *format, const char *set, KnownOp op);
void onnx_list_operators(Arena *arena, OpSets *sets);
void mlir_list_operations(Arena *arena, OpSets *sets);
