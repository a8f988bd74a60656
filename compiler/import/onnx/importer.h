// Translates the graphs and functions of an ONNX file, node by node.
#pragma once

#include <setjmp.h>

#include "compiler/import/onnx/call.h"

// The values that a graph or a function's body names.
struct Scope {
    Names values;
    const Scope *outer; // whose values it sees too
    // Inside a function: which one, and the node that called it.
    const Onnx__Function *function;
    const Call *caller;
};

// A size that every successful call shows to equal a simpler one.
typedef struct {
    const Expr *size, *simpler;
} Equality;

struct OnnxImporter {
    const OnnxFile *file;
    Error *error;
    jmp_buf stop;
    Names operators;
    int input_symbols; // the first symbols are the inputs' sizes
    LIST(Equality) equalities;
    ExprList turns; // the number of the current one, for each loop around the node
    int depth;
    int64_t work_left;
};

// Translates a subgraph of the call's node into the current block, and returns its outputs.
ValueList importer_subgraph(const Call *call, const Onnx__Graph *graph, ValueList arguments);
// The size, or a simpler one that the model needs it to equal, which is then checked.
const Expr *importer_simplest_size(const Call *call, const Expr *size);
// As build_size_value, and simplified like that.
const Expr *importer_size_value(const Call *call, Tensor *tensor, int64_t address);
// Whether a size has none but the first `symbols` symbols: those that were made before some point.
bool size_is_over(ExprPool *pool, const Expr *size, int symbols);
// Counts towards the limit on what a model may expand to.
void importer_spend(const Call *call, int64_t work);
