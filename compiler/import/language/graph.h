// Builds the one function of a language model, of any family. docs/language-files.md describes its
// inputs and results.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/import/language/decoder.h"

// Fails unless the decoder has just the weights that its settings call for. A node's line is the
// number of its layer, from 1.
Status decoder_import(const Decoder *decoder, Arena *arena, Graph **graph, Error *error);
