// What a shard job starts from: one function of a canonical source, which of its arguments are
// weights, and how weights are quantised. It holds none of their values, so a retrained model has
// the same recipe.
#pragma once

#include "artifacts/message.h"
#include "artifacts/quantization.h"
#include "base/digest.h"

// What a worker calls the canonical source in its messages, as in "source:12:5: error: ...".
#define RECIPE_SOURCE_PATH "source"

typedef struct {
    int argument;
    const char *name;
} RecipeWeight;

typedef struct {
    Digest source;
    const char *function;
    LIST(RecipeWeight) weights;
    Quantization quantization;
} Recipe;

Status recipe_encode(const Recipe *recipe, Buffer *bytes, Error *error);
Status recipe_decode(Arena *arena, Bytes bytes, Recipe *recipe, Error *error);

// The key "quantize" of a JSON object, which it has only if the model is quantised. After a failure
// to add that, the object is released.
void json_add_quantization(json_t **object, const Quantization *quantization);
Status json_read_quantization(Arena *arena, const json_t *object, Quantization *quantization,
                              Error *error);

typedef struct {
    int line;
    const char *rest; // from " error: " on
} RecipePlace;

// Whether a message starts with a place in the canonical source.
bool recipe_find_place(const char *message, RecipePlace *place);
