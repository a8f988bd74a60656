// What a shard job starts from: one function of a canonical source, which of its arguments are
// weights, how weights are quantised, and any tuned schedules. It holds no weight's values, so a
// retrained model has the same recipe.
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

enum { RECIPE_MOST_LISTED = 256 };

typedef struct {
    Digest key;         // an executable's digest, or recipe_key's for the decisions of the passes
    const char *record; // see compiler/schedule/settings.h; "" for the cost model's
    int listed;         // how many alternatives the worker is to report
} RecipeSchedule;

typedef LIST(RecipeSchedule) RecipeSchedules;

typedef struct {
    Digest source;
    const char *function;
    LIST(RecipeWeight) weights;
    Quantization quantization;
    bool is_tuned;
    RecipeSchedules schedules; // if it is tuned; sorted by key
} Recipe;

Status recipe_encode(const Recipe *recipe, Buffer *bytes, Error *error);
Status recipe_decode(Arena *arena, Bytes bytes, Recipe *recipe, Error *error);
// The digest that the recipe has when it is not tuned.
Status recipe_key(const Recipe *recipe, Digest *key, Error *error);
// NULL if there is none.
const RecipeSchedule *recipe_find_schedule(const Recipe *recipe, const Digest *key);

json_t *json_of_schedules(RecipeSchedules schedules);
// Sorts them.
Status json_read_schedules(Arena *arena, const json_t *json, RecipeSchedules *schedules,
                           Error *error);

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
