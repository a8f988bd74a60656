// Several ONNX files as the functions of one model, such as an encoder and its decoder. Their
// canonical source is
//
//   source = "croft-parts 1\n" (size:decimal " " function "\n" canonical-onnx){1..}
#pragma once

#include "base/file.h"
#include "compiler/import/import.h"

struct ModelPart {
    const char *function;
    MappedFile file; // of the user's
    Model model;
};

// Adds a file as a function. They must come in order of name.
Status parts_add_file(Model *model, const char *function, const char *path, Error *error);
bool parts_is_source(Bytes file);
// These do what the functions of import.h and source.h do, for such a model.
Status parts_parse(Bytes source, Model *model, Error *error);
Status parts_fix_dimension(Model *model, const char *name, int64_t size, Error *error);
Status parts_verify(Model *model, Error *error);
Status parts_source(Model *model, Bytes *source, Error *error);
Status parts_import(Model *model, const char *function, Arena *arena, Graph **graph, Error *error);
