// Turns what a GGUF says of its tokens into the files that travel with a build.
#pragma once

#include <jansson.h>

#include "compiler/import/import.h"

// Attaches config.json, generation_config.json and, if there is a tokenizer, gguf_tokenizer.json.
Status gguf_attach_text(Model *model, json_t *metadata, json_t *settings, Error *error);
