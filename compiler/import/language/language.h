// A language model as it is published: a GGUF file, or a Hugging Face folder.
#pragma once

#include "base/checkpoint.h"
#include "compiler/import/import.h"
#include "compiler/import/language/decoder.h"

struct LanguageModel {
    // What the user gave: the first GGUF file, or else a folder at the model's path.
    Bytes gguf;
    const BlockFormat *quantize; // NULL, or what its weights are going to be rounded to
    Decoder decoder;
    Checkpoint checkpoint; // has every other file that is mapped
    Bytes source;          // of Decoder
};

// Whether it is a folder with weights as transformers saves them.
bool language_is_folder(const char *path);
// Sets the decoder and the model's tensors from a canonical source.
Status language_read_source(Model *model, Error *error);
// Reads the user's files, and sets the source and the model's tensors and attachments.
Status language_load(Model *model, Error *error);
Status language_import(const Model *model, Arena *arena, Graph **graph, Error *error);

// The two ways to fill in the decoder, for language_load.
Status language_load_gguf(Model *model, Error *error);
Status language_load_folder(Model *model, Error *error);
