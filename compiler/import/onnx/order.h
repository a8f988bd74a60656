// Puts nodes after those whose results they use. The standard asks that of a file, but tools that
// edit graphs often leave it to the reader.
#pragma once

#include "compiler/import/onnx/file.h"

// Nodes that are in order already stay so. A cycle, or a value made twice, is an error.
Status onnx_order_nodes(Arena *arena, Onnx__Model *message, Error *error);
