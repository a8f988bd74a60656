// Translates the graphs and functions of an ONNX file, node by node.
#pragma once

#include <setjmp.h>

#include "compiler/import/onnx/cases.h"
#include "compiler/import/onnx/equalities.h"

typedef LIST(Onnx__Node *) OnnxNodeList;

// What is left to translate of a subgraph or of a function's body.
typedef struct {
    Scope *scope;
    OnnxNodeList nodes;
    TextList outputs;
} Body;

// The values that a graph or a function's body names.
struct Scope {
    Names values;
    const Scope *outer; // whose values it sees too
    // Inside a function: which one, and the node that called it.
    const Onnx__Function *function;
    const Call *caller;
    Body *body; // NULL in the main graph
};

struct OnnxImporter {
    const OnnxFile *file;
    Error *error;
    jmp_buf *stop;
    Names operators;
    Equalities equalities;
    Cases cases;
    ExprList iterations; // the number of the current one, for each loop around the node
    TensorList rounded;  // f16 tensors whose rounding the model asks for: see half_precision.h
    int depth;
    int64_t work_left;
    const Onnx__Node *last_row_only; // NULL, or a product that gets only its last position
};

// Sets the limit on what the model may expand to.
void importer_start(OnnxImporter *importer);
// Counts towards that limit.
void importer_spend(const Call *call, int64_t work);

void importer_define(const Call *call, Scope *scope, const char *name, const OnnxValue *value);
void importer_define_initializers(const Call *call, Scope *scope, const Onnx__Graph *graph);
// Gives the call its opset and its variant, and holds its attributes to those of that opset.
void importer_check_attributes(Call *call, const Operator *definition);
// Translates a node into the current block, and defines its outputs.
void importer_node(const Call *outer, Scope *scope, const Onnx__Node *node);
// Translates the nodes into the current block, and returns the outputs.
OnnxValueList importer_body(const Call *outer, Body body);
// Of a graph whose nodes are translated.
OnnxValueList importer_outputs(const Call *call, const Scope *scope, const Onnx__Graph *graph);
// Translates a subgraph of the call's node into the current block, and returns its outputs.
OnnxValueList importer_subgraph(const Call *call, const Onnx__Graph *graph,
                                OnnxValueList arguments);
// Refuses a tensor that is past a limit.
void importer_check_tensor(const Call *call, const Tensor *tensor);
