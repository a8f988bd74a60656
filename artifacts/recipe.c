#include "artifacts/recipe.h"

#include <stdlib.h>
#include <string.h>

#include "artifacts/message.h"

Status recipe_encode(const Recipe *recipe, Buffer *bytes, Error *error) {
    json_t *weights = json_array();
    FOR_EACH (weight, recipe->weights) {
        if (json_array_append_new(weights, json_pack("[i, s]", weight->argument, weight->name))) {
            Json_release(&weights);
            break;
        }
    }
    SCOPED(Json) json = NULL;
    json = json_pack("{s:o, s:s, s:o}", "source", json_of_digest(&recipe->source), "function",
                     recipe->function, "weights", weights);
    return json_append(json, bytes, error);
}

Status recipe_decode(Arena *arena, Bytes bytes, Recipe *recipe, Error *error) {
    SCOPED(Json) json = NULL;
    TRY(json_parse(bytes, "a recipe", &json, error));
    json_t *source = NULL;
    json_t *weights = NULL;
    const char *function = NULL;
    TRY(json_read(json, "a recipe", error, "{s:o, s:s, s:o !}", "source", &source, "function",
                  &function, "weights", &weights));
    *recipe = (Recipe){.function = arena_format(arena, "%s", function)};
    for (size_t i = 0; i < json_array_size(weights); i++) {
        RecipeWeight weight;
        TRY(json_read(json_array_get(weights, i), "a recipe", error, "[i, s !]", &weight.argument,
                      &weight.name));
        weight.name = arena_format(arena, "%s", weight.name);
        PUSH(arena, &recipe->weights, weight);
    }
    return json_read_digest(source, &recipe->source, error);
}

bool recipe_find_place(const char *message, RecipePlace *place) {
    static const char START[] = RECIPE_SOURCE_PATH ":";
    const char *rest = strstr(message, " error: ");
    if (!rest || strncmp(message, START, strlen(START)) != 0) {
        return false;
    }
    *place = (RecipePlace){(int)strtol(message + strlen(START), NULL, 10), rest};
    return true;
}
