// Prints a JSON list of objects as aligned columns, for people.
#pragma once

#include <jansson.h>

#include "base/error.h"

// `keys` ends with NULL. The headings are the keys, in capitals, and each line starts with
// `indent`. Nothing is printed for an empty list.
void print_table(const json_t *rows, const char *const *keys, const char *indent);
// Prints the rows as JSON, or else as a table.
Status print_rows(json_t *rows, const char *const *keys, bool as_json, Error *error);
// Prints the list at `key` under a title, unless it is empty.
void print_section(const json_t *object, const char *key, const char *title,
                   const char *const *keys);

// Both give "" unless there is a text.
const char *text_of(const json_t *value);
const char *text_at(const json_t *object, const char *key);
