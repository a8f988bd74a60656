// The function that chooses a language model's next tokens on a GPU. It is the same for all models:
// artifacts/generation.h has its ports.
#pragma once

#include "compiler/graph/graph.h"

Graph *sampler_graph(Arena *arena);
