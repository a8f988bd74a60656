#include "artifacts/message.h"

#include <string.h>

void message_attach(Message *message, Bytes attachment) {
    PUSH(&message->arena, &message->attachments, attachment);
}

void message_attach_copy(Message *message, Bytes attachment) {
    message_attach(message, (Bytes){arena_copy(&message->arena, attachment.data, attachment.size),
                                    attachment.size});
}

Status message_encode(const Message *message, Buffer *wire, Error *error) {
    TRY(json_append(message->json, wire, error));
    if (message->attachments.count > 0) {
        buffer_append(wire, "", 1);
    }
    FOR_EACH (attachment, message->attachments) {
        buffer_append(wire, &(uint32_t){(uint32_t)attachment->size}, sizeof(uint32_t));
        buffer_append(wire, attachment->data, attachment->size);
    }
    return buffer_status(wire, error);
}

Status message_decode(Bytes wire, Message *message, Error *error) {
    if (wire.size == 0) {
        message->json = json_object();
        return STATUS_OK;
    }
    size_t length = strnlen((const char *)wire.data, wire.size);
    if (length > MESSAGE_JSON_LIMIT_BYTES) {
        return FAIL(error, STATUS_TOO_LARGE, "a message has more than %d bytes of JSON",
                    MESSAGE_JSON_LIMIT_BYTES);
    }
    TRY(json_parse((Bytes){wire.data, length}, "a message", &message->json, error));
    for (size_t at = length + 1; at < wire.size;) {
        uint32_t size = UINT32_MAX;
        if (wire.size - at >= sizeof size) {
            memcpy(&size, wire.data + at, sizeof size);
            at += sizeof size;
        }
        if (size > wire.size - at) {
            return FAIL(error, STATUS_INVALID, "a message is cut short");
        }
        if (message->attachments.count == MESSAGE_ATTACHMENT_LIMIT) {
            return FAIL(error, STATUS_TOO_LARGE, "a message has more than %d attachments",
                        MESSAGE_ATTACHMENT_LIMIT);
        }
        message_attach(message, (Bytes){wire.data + at, size});
        at += size;
    }
    return STATUS_OK;
}

void Message_release(Message *message) {
    json_decref(message->json);
    Buffer_release(&message->wire);
    Arena_release(&message->arena);
    *message = (Message){0};
}
