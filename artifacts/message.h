// The body of a request or a reply: JSON, which binary attachments may follow. One with no
// attachments is plain JSON.
//
//   message = JSON [ 0:u8 (size:u32 bytes){1..} ]      (little-endian)
#pragma once

#include "artifacts/json.h"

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
