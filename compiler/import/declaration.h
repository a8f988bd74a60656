// What an ONNX file says about itself. Nothing that the compiler makes depends on it.
#pragma once

#include "base/text_list.h"
#include "compiler/import/import.h"

typedef struct {
    int64_t size;     // or DYNAMIC_SIZE
    const char *name; // "" if it has none
} DeclaredAxis;

typedef struct {
    const char *name;
    const char *type; // such as "tensor(float)" or "seq(tensor(int64))"; NULL if none is given
    bool has_rank;
    LIST(DeclaredAxis) axes;
} DeclaredPort;

typedef LIST(DeclaredPort) DeclaredPorts;

typedef struct {
    const char *key, *value;
} DeclaredEntry;

typedef struct {
    const char *producer, *domain, *graph;
    const char *description, *graph_description; // which may hold paths of the exporter's machine
    int64_t version;                             // INT64_MAX if it has none
    LIST(DeclaredEntry) metadata;
    DeclaredPorts inputs, outputs;
    DeclaredPorts initializers; // the inputs that have one, which `inputs` leaves out
    TextList data_files;        // relative to the model's folder; none once it is verified
} Declaration;

// For a model whose `onnx` is set, parsed from a user's file.
Status onnx_declaration(const Model *model, Arena *arena, Declaration *declaration, Error *error);
