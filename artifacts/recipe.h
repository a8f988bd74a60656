// What a shard job starts from: one function of a canonical source, and which of its arguments are
// weights. It holds none of their values, so a retrained model has the same recipe.
#pragma once

#include "base/arena.h"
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
} Recipe;

Status recipe_encode(const Recipe *recipe, Buffer *bytes, Error *error);
Status recipe_decode(Arena *arena, Bytes bytes, Recipe *recipe, Error *error);

typedef struct {
    int line;
    const char *rest; // from " error: " on
} RecipePlace;

// Whether a message starts with a place in the canonical source.
bool recipe_find_place(const char *message, RecipePlace *place);
