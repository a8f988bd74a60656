// Jansson with croft's errors and scopes, and the JSON form of digests, texts and errors.
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "base/digest.h"
#include "base/text_list.h"

typedef json_t *Json;
void Json_release(Json *json);

// json_unpack, with a failure as STATUS_INVALID. `what` names the value for the message.
Status json_read(json_t *json, const char *what, Error *error, const char *format, ...);
// Appends `item`, and takes it over. A failure makes the list NULL, which then fails whatever it is
// packed into.
void json_list_add(json_t **list, json_t *item);

json_t *json_of_digest(const Digest *digest);
Status json_read_digest(const json_t *json, Digest *digest, Error *error);
// In a text that is not UTF-8, each byte past ASCII becomes "?".
json_t *json_of_text(const char *text);
// An array of those.
json_t *json_of_texts(TextList texts);
// Appends the one compact spelling of the value. NULL is a failure.
Status json_append(const json_t *json, Buffer *text, Error *error);
Status json_to_text(Arena *arena, const json_t *json, const char **text, Error *error);
Status json_parse(Bytes text, const char *what, json_t **json, Error *error);

// An error as it travels. Reading one returns its status.
json_t *json_of_error(const Error *error);
Status json_read_error(const json_t *json, Error *error);
