// What a model's file says about itself, as JSON. docs/formats.md has the fields.
#pragma once

#include <jansson.h>

#include "submit/model_file.h"
#include "values/ports.h"

// All of it, for this machine, with the paths of the other files that a build would read. The file
// is parsed, and not verified.
Status declared_describe(ModelFile *file, json_t **description, Error *error);
// Attaches MANIFEST_DECLARED_FILE to an ONNX model whose functions are imported. It has no doc
// strings, which may hold paths of the exporter's machine.
Status declared_attach(ModelFile *file, Error *error);
// Appends what a call of the graph takes and returns. `declared` names their axes, unless it is
// NULL.
void declared_ports(const json_t *declared, const Graph *graph, Arena *arena, NamedTypes *inputs,
                    NamedTypes *results);
