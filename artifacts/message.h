// The body of a request or a reply: JSON, which binary attachments may follow. One with no
// attachments is plain JSON.
//
//   message = JSON [ 0:u8 (size:u32 bytes){1..} ]      (little-endian)
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "base/digest.h"
#include "base/text_list.h"

enum { MESSAGE_JSON_LIMIT_BYTES = 16 << 20, MESSAGE_ATTACHMENT_LIMIT = 1 << 18 };

// Start it as {0}.
typedef struct {
    json_t *json;            // owned
    LIST(Bytes) attachments; // borrowed, or inside `wire` or `arena`
    Buffer wire;             // what it was decoded from, if it owns that
    Arena arena;
} Message;

void message_attach(Message *message, Bytes attachment);
void message_attach_copy(Message *message, Bytes attachment);
Status message_encode(const Message *message, Buffer *wire, Error *error);
// The attachments point into `wire`. An empty one is an empty object.
Status message_decode(Bytes wire, Message *message, Error *error);
void Message_release(Message *message);

typedef json_t *Json;
void Json_release(Json *json);

// json_unpack, with a failure as STATUS_INVALID. `what` names the value for the message.
Status json_read(json_t *json, const char *what, Error *error, const char *format, ...);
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
