// An ONNX file in memory, with its nodes in order of execution and its tensors decoded.
#pragma once

#include "base/file.h"
#include "compiler/import/import.h"
#include "compiler/import/names.h"
#include "compiler/import/onnx/wire.h"

typedef struct {
    const char *path;
    MappedFile file;
} DataFile;

struct OnnxFile {
    Arena *arena;
    const char *path;
    Bytes bytes;
    Onnx__Model *message;
    LIST(Onnx__Node *) nodes;     // of all graphs and functions; node N is item N - 1
    LIST(Onnx__Tensor *) tensors; // likewise
    Names functions;              // by onnx_function_key
    LIST(DataFile *) data_files;
    const char *weight_prefix; // NULL, or what its weights' names start with
};

// Visits each item of a repeated field through the pointer `item`.
#define FOR_EACH_FIELD(item, message, field)                     \
    for (__typeof__(*(message)->field) *item = (message)->field; \
         item && item < (message)->field + (message)->n_##field; item++)

// Whether the file is meant as ONNX, rather than as text.
bool onnx_is_file(const char *path, Bytes bytes);
// These do what the functions of import.h and source.h do, for this format.
Status onnx_parse(const char *path, Bytes bytes, Model *model, Error *error);
Status onnx_load_data(Model *model, Error *error);
Status onnx_fix_dimension(OnnxFile *file, const char *name, int64_t size, Error *error);
Status onnx_declare_rank(OnnxFile *file, const char *name, int rank, Error *error);
Status onnx_override_initializers(OnnxFile *file, TextList names, Error *error);
void onnx_expect_inputs(OnnxFile *file, GivenInputs given);
bool onnx_assume_channel_block(OnnxFile *file, int block);
Bytes onnx_source(OnnxFile *file);
Status onnx_import(Model *model, Arena *arena, Graph **graph, Error *error);
void onnx_release(OnnxFile *file);

// Translates GENERATE_FUNCTION. It computes all logits where the product that makes them is not
// found.
Status onnx_import_for_generation(Model *model, Arena *arena, Graph **graph, Error *error);
// NULL unless only the result "logits" depends on it, position by position.
const Onnx__Node *onnx_logits_product(const OnnxFile *file);

// Such as `node "/encoder/Add" (Add)`.
const char *onnx_describe_node(Arena *arena, const Onnx__Node *node);
// A copy of the file's text that is safe to print: short, and with no control characters.
const char *onnx_printable(Arena *arena, const char *text);
Bytes onnx_function_key(Arena *arena, const char *domain, const char *name, const char *overload);
// Turns `error` into a message that starts with the file's path, and returns its status.
Status onnx_locate(const char *path, Error *error);
