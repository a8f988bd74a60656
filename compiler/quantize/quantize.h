// Quantises a float model, on the graph and so for every source format.
//
// A client chooses the weights and rounds them, since workers see no values. It names its choice in
// the recipe, and a worker rewrites its graph to read the rounded weights. So a later compiler can
// rebuild from them, even one that would choose others.
#pragma once

#include "artifacts/quantization.h"
#include "compiler/graph/block_format.h"
#include "compiler/import/import.h"

// A format that weights can be rounded to. STATUS_USAGE, with their names, if there is none such.
Status quantize_format(const char *name, const BlockFormat **format, Error *error);
// The name of the weight that holds the scales of int8 rows.
const char *quantize_scales_name(Arena *arena, const char *name);

// Brings a graph, with its weights bound, into the form that the two functions below take.
void quantize_prepare(Graph *graph);
// The weights that the functions of one model multiply by and that suit `format`, or the format
// that it falls back to. It reads no values.
Quantization quantize_choose(Arena *arena, Graph *const *graphs, int graph_count,
                             const BlockFormat *format);
// Makes the graph read those of the weights that it has in their stored form.
Status quantize_rewrite(Graph *graph, const Quantization *quantization, Error *error);

// How a weight is cut into rows.
typedef struct {
    const BlockFormat *format;
    int64_t count, length;
    // The weight's axes: first those that count the rows, and from `first_inner` on those of a row.
    int axes[MAX_RANK];
    int first_inner;
    TensorType stored;
} WeightRows;

// False if a tensor of this type cannot be stored so.
bool quantize_rows(const QuantizedWeight *weight, const TensorType *type, WeightRows *rows);
// Why the values of `tensor` cannot be rounded to a format, or NULL if they can.
const char *quantize_obstacle(const ModelTensor *tensor, const BlockFormat *format);
// Writes the tensor of type rows->stored and, for int8, the scales. False if memory runs out.
bool quantize_round(const ModelTensor *tensor, const WeightRows *rows, uint8_t *stored,
                    float *scales);
