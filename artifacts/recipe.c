#include "artifacts/recipe.h"

#include <stdlib.h>
#include <string.h>

void json_add_quantization(json_t **object, const Quantization *quantization) {
    if (!quantization->format) {
        return;
    }
    json_t *list = json_array();
    FOR_EACH (weight, quantization->weights) {
        json_t *axes = json_array();
        FOR_EACH (axis, weight->row_axes) {
            json_list_add(&axes, json_integer(*axis));
        }
        json_list_add(&list, json_pack("[s, s, o]", weight->name, weight->format, axes));
    }
    json_t *json = json_pack("{s:s, s:o}", "format", quantization->format, "weights", list);
    if (json_object_set_new(*object, "quantize", json) != 0) {
        Json_release(object);
    }
}

Status json_read_quantization(Arena *arena, const json_t *object, Quantization *quantization,
                              Error *error) {
    static const char WHAT[] = "a quantization";
    *quantization = (Quantization){0};
    json_t *json = json_object_get(object, "quantize");
    if (!json) {
        return STATUS_OK;
    }
    json_t *list = NULL;
    TRY(json_read(json, WHAT, error, "{s:s, s:o !}", "format", &quantization->format, "weights",
                  &list));
    quantization->format = arena_format(arena, "%s", quantization->format);
    for (size_t i = 0; i < json_array_size(list); i++) {
        QuantizedWeight weight = {0};
        json_t *axes = NULL;
        TRY(json_read(json_array_get(list, i), WHAT, error, "[s, s, o !]", &weight.name,
                      &weight.format, &axes));
        weight.name = arena_format(arena, "%s", weight.name);
        weight.format = arena_format(arena, "%s", weight.format);
        for (size_t j = 0; j < json_array_size(axes); j++) {
            int axis = 0;
            TRY(json_read(json_array_get(axes, j), WHAT, error, "i", &axis));
            PUSH(arena, &weight.row_axes, axis);
        }
        PUSH(arena, &quantization->weights, weight);
    }
    return STATUS_OK;
}

json_t *json_of_schedules(RecipeSchedules schedules) {
    json_t *list = json_array();
    FOR_EACH (schedule, schedules) {
        json_array_append_new(list, json_pack("[o, s, i]", json_of_digest(&schedule->key),
                                              schedule->record, schedule->listed));
    }
    return list;
}

Status json_read_schedules(Arena *arena, const json_t *json, RecipeSchedules *schedules,
                           Error *error) {
    *schedules = (RecipeSchedules){0};
    for (size_t i = 0; i < json_array_size(json); i++) {
        RecipeSchedule schedule;
        json_t *key = NULL;
        TRY(json_read(json_array_get(json, i), "a schedule", error, "[o, s, i !]", &key,
                      &schedule.record, &schedule.listed));
        TRY(json_read_digest(key, &schedule.key, error));
        if (schedule.listed < 0 || schedule.listed > RECIPE_MOST_LISTED) {
            return FAIL(error, STATUS_INVALID, "a worker lists at most %d alternatives",
                        RECIPE_MOST_LISTED);
        }
        schedule.record = arena_format(arena, "%s", schedule.record);
        PUSH(arena, schedules, schedule);
    }
    if (schedules->items) {
        qsort(schedules->items, (size_t)schedules->count, sizeof(RecipeSchedule), digest_compare);
    }
    return STATUS_OK;
}

const RecipeSchedule *recipe_find_schedule(const Recipe *recipe, const Digest *key) {
    const RecipeSchedules *all = &recipe->schedules;
    return all->items
               ? bsearch(key, all->items, (size_t)all->count, sizeof *all->items, digest_compare)
               : NULL;
}

Status recipe_key(const Recipe *recipe, Digest *key, Error *error) {
    Recipe general = *recipe;
    general.is_tuned = false;
    SCOPED(Buffer) bytes = {0};
    TRY(recipe_encode(&general, &bytes, error));
    *key = digest_of(buffer_bytes(&bytes));
    return STATUS_OK;
}

Status recipe_encode(const Recipe *recipe, Buffer *bytes, Error *error) {
    json_t *weights = json_array();
    FOR_EACH (weight, recipe->weights) {
        json_list_add(&weights, json_pack("[i, s]", weight->argument, weight->name));
    }
    SCOPED(Json) json = NULL;
    json = json_pack("{s:o, s:s, s:o}", "source", json_of_digest(&recipe->source), "function",
                     recipe->function, "weights", weights);
    json_add_quantization(&json, &recipe->quantization);
    if (recipe->is_tuned) {
        json_object_set_new(json, "schedules", json_of_schedules(recipe->schedules));
    }
    return json_append(json, bytes, error);
}

Status recipe_decode(Arena *arena, Bytes bytes, Recipe *recipe, Error *error) {
    SCOPED(Json) json = NULL;
    TRY(json_parse(bytes, "a recipe", &json, error));
    json_t *source = NULL;
    json_t *weights = NULL;
    json_t *quantize = NULL;
    json_t *schedules = NULL;
    const char *function = NULL;
    TRY(json_read(json, "a recipe", error, "{s:o, s:s, s:o, s?o, s?o !}", "source", &source,
                  "function", &function, "weights", &weights, "quantize", &quantize, "schedules",
                  &schedules));
    *recipe =
        (Recipe){.function = arena_format(arena, "%s", function), .is_tuned = schedules != NULL};
    TRY(json_read_schedules(arena, schedules, &recipe->schedules, error));
    for (size_t i = 0; i < json_array_size(weights); i++) {
        RecipeWeight weight;
        TRY(json_read(json_array_get(weights, i), "a recipe", error, "[i, s !]", &weight.argument,
                      &weight.name));
        weight.name = arena_format(arena, "%s", weight.name);
        PUSH(arena, &recipe->weights, weight);
    }
    TRY(json_read_quantization(arena, json, &recipe->quantization, error));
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
