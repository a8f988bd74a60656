// A user's model, read and verified, with its weights bound: what `submit`, `dump`, and `run` and
// `bench` of a file all start from.
#pragma once

#include <jansson.h>

#include "artifacts/recipe.h"
#include "artifacts/target.h"
#include "base/checkpoint.h"
#include "base/text_list.h"
#include "compiler/import/source.h"

// The --target that stands for the one in a model's file.
#define TARGET_FROM_SOURCE "from-source"

// Tells what a call is going to pass. It is asked only for a model whose inputs may depend on that.
typedef struct {
    void *context;
    Status (*list)(void *context, GivenInputs *given, Error *error);
} CallPreview;

typedef struct {
    const char *path;          // it must outlive the ModelFile
    TextList weights;          // the paths of checkpoints
    TextList dimensions;       // NAME=SIZE for each dynamic axis to fix
    int replicas;              // 0 for as many as the model names
    const char *quantize;      // NULL, or the format to round weights to
    TextList files;            // the paths of files to attach
    bool generates;            // a generator is going to run it
    TextList ranks;            // NAME=RANK for each input that declares no shape
    TextList overrides;        // the initializers that are to be inputs
    CallPreview call;          // stands for both of those, if it has a function
    const char *channel_block; // "8", "16" or "native"; NULL to infer it
} ModelOptions;

typedef LIST(ModelTensor) ModelTensors;

typedef struct {
    Graph *graph; // as imported, with its weights bound and quantised
    Recipe recipe;
} ModelFunction;

typedef struct {
    const char *path;
    const char *name; // in the build
    MappedFile file;
} AttachedFile;

// Start it as {0}, and do not move it.
typedef struct {
    Arena arena;
    const char *path;
    TextList folders; // those whose tokenizer and settings it takes; the last counts most
    MappedFile file;
    Model model;
    json_t *declared; // what MANIFEST_DECLARED_FILE holds, or NULL
    Source source;
    Checkpoint checkpoint;
    LIST(ModelFunction) functions; // the public ones, and then those of artifacts/generation.h
    ModelTensors weights;          // all that they use, and the attached files, sorted by name
    LIST(AttachedFile) attached;   // see submit/attachments.h
    LIST(void *) rounded;          // the memory of those that are quantised
} ModelFile;

Status model_file_open(ModelFile *file, const ModelOptions *options, Error *error);
// In place of that, it only reads the model's own file, and verifies nothing.
Status model_file_parse(ModelFile *file, const char *path, Error *error);
// Reads the value of a --target, which may ask for the one that the model states.
Status model_file_target(const ModelFile *file, const char *text, Target *target, Error *error);
// The function called `wanted`; if that is NULL, `main` or the only one.
Status model_file_function(const ModelFile *file, const char *wanted,
                           const ModelFunction **function, Error *error);
// The tensor that a graph or a plan calls `name`, from the checkpoint or the model itself. Its data
// is not always aligned.
Status model_file_weight(const ModelFile *file, const char *name, ModelTensor *weight,
                         Error *error);
// Likewise; NULL if there is none.
ModelTensor *model_file_find_weight(const ModelFile *file, const char *name);
// A name that the file has already is listed once.
void model_file_add_weights(ModelFile *file, ModelTensors tensors);
// Stops charging this process for the memory of `part`, if that lies in a file.
void model_file_forget(const ModelFile *file, Bytes part);
// The line of the user's file that a line of the canonical source came from; 0 if none.
int model_file_line(const ModelFile *file, int source_line);
// Rewrites a failure of the farm, if it names a line of the canonical source, to name and show
// the line of the user's file. Returns the error's status.
Status model_file_locate(const ModelFile *file, Error *error);
void ModelFile_release(ModelFile *file);
