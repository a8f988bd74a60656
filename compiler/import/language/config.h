// Reads a language model's settings, under the names that transformers gives them in config.json.
#pragma once

#include <jansson.h>

#include "compiler/import/language/decoder.h"

// A JSON object that is being read. The first error sticks.
typedef struct {
    json_t *json;
    Error *error;
} Config;

// NULL if the key is missing or null.
json_t *config_value(const Config *config, const char *key);
// A number that is not negative. A `fallback` below zero means that the key must be there.
double config_number(const Config *config, const char *key, double fallback);
int64_t config_integer(const Config *config, const char *key, int64_t fallback);
const char *config_text(const Config *config, const char *key, const char *fallback);

// The settings, with the family's defaults for those that are missing. Those that only other
// families have are left out, since transformers ignores them.
json_t *config_complete(const Family *family, json_t *given);
// Fills in a decoder that has its family, and adds the weights of its rotary frequencies.
// `settings` are complete.
Status config_read(Arena *arena, json_t *settings, Decoder *decoder, Error *error);
