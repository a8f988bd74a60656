// Graphs hold only numbers. A string becomes its code, an i64 that is its place in one list for the
// whole model, and a map becomes the tensor of its values. A file of the build says which ports
// stand for those: docs/classical-ml.md describes it.
#pragma once

#include "artifacts/manifest.h"
#include "compiler/import/onnx/call.h"

#define LABELS_FILE MANIFEST_OWN_FOLDER "labels.json"

// What a tensor's numbers stand for.
typedef struct {
    const Onnx__Attribute *keys; // of maps, one for each column; NULL for the codes of strings
} Meaning;

extern const Meaning MEANS_STRINGS;

// Start it as {0}.
typedef struct {
    LIST(const char *) strings;
    Names codes;    // by string
    Names meanings; // by the name of a value
} Labels;

int64_t *labels_encode(Labels *labels, Arena *arena, char *const *strings, size_t count);
// Turns a tensor of strings into one of codes. False if it holds anything else.
bool labels_encode_tensor(Labels *labels, const Call *call, Onnx__Tensor *tensor);
// Likewise for the type of a graph's input.
bool labels_encode_port(Onnx__Port *port);

// NULL for plain numbers.
const Meaning *labels_meaning(const Labels *labels, const char *value);
void labels_define(Labels *labels, Arena *arena, const char *value, const Meaning *meaning);
// Such as "strings".
const char *meaning_name(const Meaning *meaning);

// For a node of an op that knows nothing of strings: returns what its outputs stand for, and fails
// unless the op does to codes what it would do to strings.
const Meaning *labels_follow(Labels *labels, const Call *call, Onnx__Node *node);

// Gives the model LABELS_FILE, unless all its ports hold plain numbers.
Status labels_attach(const Labels *labels, Model *model, Error *error);
