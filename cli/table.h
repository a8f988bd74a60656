// Prints a JSON list of objects as aligned columns, for people.
#pragma once

#include <jansson.h>

#include "base/error.h"

// `keys` ends with NULL. The headings are the keys, in capitals, and each line starts with
// `indent`. Nothing is printed for an empty list.
void print_table(const json_t *rows, const char *const *keys, const char *indent);
// Prints the rows as JSON, or else as a table.
Status print_rows(json_t *rows, const char *const *keys, bool as_json, Error *error);
