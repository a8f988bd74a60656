// Reads a model's file, and translates its functions into graphs.
#pragma once

#include <jansson.h>

#include "base/text_list.h"
#include "compiler/graph/block_format.h"
#include "compiler/graph/graph.h"

// A large constant of the model. Graphs hold it as a NODE_WEIGHT with this name and no data.
typedef struct {
    const char *name;
    TensorType type;
    Bytes data; // row-major; NULL in a canonical source, which only names it
} ModelTensor;

// A file that is to travel with the model's builds.
typedef struct {
    const char *name;
    Bytes contents;
} ModelAttachment;

// A value that a call is going to pass.
typedef struct {
    const char *name; // one that no input has stands for the next input that gets no other
    int rank;
} GivenInput;

typedef LIST(GivenInput) GivenInputs;

// A constant of more bytes is kept apart from the source, like a weight.
enum { MODEL_LARGE_CONSTANT_BYTES = 1024 };

enum { MAX_REPLICAS = 256 };

typedef struct LanguageModel LanguageModel;
typedef struct ModelPart ModelPart;
typedef struct Module Module;
typedef struct OnnxFile OnnxFile;

// Start it as {0}, and do not move it. One thread at a time.
typedef struct {
    Arena arena;
    LIST(const char *) functions; // the public ones, sorted by name
    LIST(ModelTensor) tensors;
    LIST(ModelAttachment) attachments; // what its file holds besides its model
    // Every fault that the last failed call found. The Error holds as many as fit.
    Buffer report;
    const char *path;
    // One of these is set, by the format.
    Module *module;
    OnnxFile *onnx;
    LanguageModel *language;
    LIST(ModelPart *) parts;
    Bytes dumped; // the text of an executable, which is a model too
} Model;

// Parses a user's file or a canonical source. `path` is only for messages. Both it and `file`
// must outlive the model, and the model must outlive its graphs.
Status model_parse(const char *path, Bytes file, Model *model, Error *error);
// Takes the place of that for a folder of which language_is_folder holds.
void model_start_folder(const char *path, Model *model);
bool model_is_lfs_pointer(Bytes file);
// Gives a dynamic axis of an ONNX model's inputs a static size, in its graphs and in its source.
// `name` is the axis's own, or INPUT.AXIS.
Status model_fix_dimension(Model *model, const char *name, int64_t size, Error *error);
// These four change an ONNX model, and come before model_verify too.
// Gives an input that declares no shape so many dynamic axes.
Status model_declare_rank(Model *model, const char *name, int rank, Error *error);
// Makes real inputs of initializers that the graph lists among its inputs.
Status model_override_initializers(Model *model, TextList names, Error *error);
// Does both of those, as far as these values call for it.
void model_expect_inputs(Model *model, GivenInputs given);
// Says how many channels ONNX Runtime's optimiser put in a block. Returns whether that matters.
bool model_assume_channel_block(Model *model, int block);
// Has each function do the work of this many replicas, in place of as many as the model names. Call
// it before model_verify.
Status model_choose_replicas(Model *model, int count, Error *error);
// Says that the weights are going to be rounded to this format. Call it before model_verify.
void model_expect_quantization(Model *model, const BlockFormat *format);
// Of a verified model.
int model_replica_count(const Model *model);
// Checks every function, private ones too, and that every constant has its data. Reports the
// first thing that is invalid, or else everything that is unsupported. Call it once, on a user's
// file. For ONNX and language models it maps their other files, and leaves the one function to
// model_import.
Status model_verify(Model *model, Error *error);
// The node of an ONNX model that a line of its graphs stands for, in words; otherwise NULL.
const char *model_describe_node(const Model *model, Arena *arena, int line);
// STATUS_CONFLICT if external data was written since it was mapped.
Status model_check_unchanged(const Model *model, Error *error);
// Stops charging this process for the memory of `part`, if that is external data.
void model_forget(const Model *model, Bytes part);
// The public function called `wanted`; if that is NULL, `main` or the only one.
Status model_choose_function(const Model *model, const char *wanted, const char **name,
                             Error *error);
// Translates a public function. Its arguments are named as the source names them, such as
// "params['blocks'][0].kernel". It checks whatever it translates, so it is safe without
// model_verify. The graph lives in `arena`. It also takes the functions of artifacts/generation.h,
// which `functions` does not list.
Status model_import(Model *model, const char *function, Arena *arena, Graph **graph, Error *error);
// Adds one of its attachments.
Status model_attach_json(Model *model, const char *name, const json_t *json, Error *error);
void Model_release(Model *model);
