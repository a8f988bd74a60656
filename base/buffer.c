#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool bytes_start_with(Bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

Bytes bytes_without_mark(Bytes text) {
    bool has_mark = text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0;
    return has_mark ? (Bytes){text.data + 3, text.size - 3} : text;
}

Bytes bytes_of_text(const char *text) {
    return (Bytes){(const uint8_t *)text, strlen(text)};
}

uint8_t *buffer_extend(Buffer *buffer, size_t bytes) {
    if (buffer->failed || bytes > PTRDIFF_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->size + bytes + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t capacity = needed > 2 * buffer->capacity ? needed + 64 : 2 * buffer->capacity;
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    uint8_t *added = buffer->data + buffer->size;
    buffer->size += bytes;
    buffer->data[buffer->size] = 0;
    return added;
}

void buffer_append(Buffer *buffer, const void *data, size_t bytes) {
    uint8_t *added = buffer_extend(buffer, bytes);
    if (added && bytes) {
        memcpy(added, data, bytes);
    }
}

void buffer_format(Buffer *buffer, const char *format, ...) {
    char brief[256];
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(brief, sizeof brief, format, arguments);
    va_end(arguments);
    if (length < sizeof brief) {
        buffer_append(buffer, brief, length);
        return;
    }
    char *added = (char *)buffer_extend(buffer, length);
    if (added) {
        va_start(arguments, format);
        vsnprintf(added, length + 1, format, arguments);
        va_end(arguments);
    }
}

void buffer_clear(Buffer *buffer) {
    buffer->size = 0;
    buffer->failed = false;
    if (buffer->data) {
        buffer->data[0] = 0;
    }
}

Bytes buffer_bytes(const Buffer *buffer) {
    return (Bytes){(const uint8_t *)buffer_text(buffer), buffer->size};
}

Bytes buffer_keep(const Buffer *buffer, Arena *arena) {
    return (Bytes){arena_copy(arena, buffer->data, buffer->size), buffer->size};
}

const char *buffer_text(const Buffer *buffer) {
    return buffer->data ? (const char *)buffer->data : "";
}

Status buffer_status(const Buffer *buffer, Error *error) {
    return buffer->failed ? FAIL(error, STATUS_EXHAUSTED, "out of memory") : STATUS_OK;
}

void Buffer_release(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}
