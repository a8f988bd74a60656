// What the parts of a decoder's graph are built with: its weights, and their products and norms.
// It keeps the first error, and goes on with stand-ins for the weights that are wrong.
#pragma once

#include "compiler/import/decompose/quantized.h"
#include "compiler/import/language/decoder.h"
#include "compiler/import/names.h"

// Over [batch, length, pairs].
typedef struct {
    Tensor *cosines, *sines;
} Angles;

typedef struct {
    Builder builder;
    const Decoder *decoder;
    Names weights; // by name
    bool *taken;   // for each of the decoder's weights
    int layer;
    Tensor *starts; // for each sequence, the position of its first new token, as an i32
    Angles angles[ROTARY_COUNT];
    Error *error;
} Assembly;

// In place of a size that the weight itself is to tell.
enum { ANY_SIZE = -1 };

typedef struct {
    TensorType type; // of its values
    Tensor *floats;  // NULL if it is in blocks
    Blocks blocks;
} Weight;

// What products multiply their weights by: f32, whose last axis they sum over.
typedef struct {
    Tensor *floats;
    Tensor *rounded; // NULL, until a product takes them as 8-bit codes in blocks
} Activations;

// Rows of a matrix, which may hold several projections, or be a stack of one for each expert.
typedef struct {
    Weight matrix;
    Weight bias; // of rank 0 if there is none
    int64_t first, count;
} Projection;

void assembly_fail(Assembly *assembly, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Of the current layer.
PartName assembly_name(const Assembly *assembly, Part part, const char *suffix);
bool assembly_has(const Assembly *assembly, const char *name);
bool assembly_has_part(const Assembly *assembly, Part part);
Weight assembly_take(Assembly *assembly, const char *name, Integers sizes);
// As an f32.
const Expr *weight_element(Assembly *assembly, const Weight *weight, const Expr *const *position);

// All the rows of a part, whose last two sizes are its outputs and its inputs.
Projection assembly_projection(Assembly *assembly, Part part, Integers sizes);
// `experts` is as in build_expert_product_begin.
Tensor *assembly_project(Assembly *assembly, const Projection *projection, Activations *inputs,
                         Tensor *experts);
// An RMS norm along the last axis.
Tensor *assembly_norm(Assembly *assembly, Part part, Tensor *tensor);
