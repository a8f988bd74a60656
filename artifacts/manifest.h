// The manifest of a build names all that a device needs by digest, and the farm signs it.
#pragma once

#include "artifacts/quantization.h"
#include "artifacts/signing.h"
#include "artifacts/target.h"

#define MANIFEST_KIND "manifest"
// A file that travels with the build is listed as a weight of bytes, whose name starts with this.
#define MANIFEST_FILE_PREFIX "#file/"
// The files that croft writes for itself are in this folder.
#define MANIFEST_OWN_FOLDER "croft/"
// The names of a model's axes, and its metadata: see docs/formats.md.
#define MANIFEST_DECLARED_FILE MANIFEST_OWN_FOLDER "declared.json"

typedef struct {
    const char *name; // as plans call it
    const char *type; // spelled like "2x3xf32"
    int64_t bytes;
    LIST(Digest) chunks; // in order; all but the last hold CHUNK_BYTES
} ManifestWeight;

typedef LIST(ManifestWeight) ManifestWeights; // sorted by name

typedef struct {
    const char *name;
    Digest plan;
    LIST(Digest) variants; // the code of each of the plan's executables
    Target demands;        // what they need, all together
} ManifestFunction;

typedef struct {
    Target target;  // as it was asked for
    Target demands; // what a device needs to run all of the functions
    LIST(ManifestFunction) functions;
    const char *hardware; // that it was tuned for; NULL if it is for any
} ManifestTarget;

typedef LIST(ManifestTarget) ManifestTargets;

// Maps the lines of a canonical source back to those of the user's file.
typedef struct {
    int source_line; // from this one on,
    int file_line;   // the user's lines count up from this
} LineRun;

typedef LIST(LineRun) LineRuns;

typedef struct {
    const char *name;
    int64_t build; // a later build of a farm has a larger number
    Digest source;
    Digest compiler;
    LineRuns lines;
    ManifestWeights weights;
    ManifestTargets targets; // the tuned ones come last
    Quantization quantization;
} Manifest;

// Does not check the signature. The manifest lives in `arena`, and does not point into `bytes`.
Status manifest_decode(Arena *arena, Bytes bytes, Manifest *manifest, Error *error);
// NULL if there is none.
const ManifestWeight *manifest_weight(const Manifest *manifest, const char *name);
// The name of the file that a weight stands for; NULL if it is a tensor.
const char *manifest_file_name(const char *weight);
// Names the weight's contents.
Digest manifest_weight_digest(const ManifestWeight *weight);
// The line of the submitted file that a plan's line stands for, or the ONNX node's number; 0 if
// none.
int lines_map(LineRuns lines, int source_line);
// Does that to the "line" of each object in a JSON list.
void lines_map_json(LineRuns lines, const json_t *list);

// Moves the files out of a JSON list of weights, each an object with a "name", into a new list.
json_t *json_take_files(json_t *weights);

// The parts of a manifest that a client submits. Reading checks them.
json_t *json_of_weights(ManifestWeights weights);
Status json_read_weights(Arena *arena, json_t *json, ManifestWeights *weights, Error *error);
json_t *json_of_lines(LineRuns lines);
Status json_read_lines(Arena *arena, json_t *json, LineRuns *lines, Error *error);

// Appends the signed manifest.
Status manifest_encode(const Manifest *manifest, const Signer *signer, Buffer *bytes, Error *error);
