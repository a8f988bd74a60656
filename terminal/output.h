// What commands print: JSON for scripts, and aligned columns for people.
#pragma once

#include <jansson.h>

#include "base/buffer.h"

// Prints one line of JSON on standard output, and takes over `value`. NULL is a failure.
Status print_json(json_t *value, Error *error);
// Prints a file's text on standard output, as it is or as one JSON string.
Status print_document(const Buffer *text, bool as_json, Error *error);
Status flush_output(Error *error);
// Prints the error on standard error, as the end of a command does.
void print_error(const Error *error);

typedef struct {
    char text[32];
} SizeText;

// Spelled like "498 MB".
SizeText size_text(int64_t bytes);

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
