// Borrowed bytes, and a growing buffer for building text or binary data.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

// Start it as {0}. A failure to grow sticks, so check once with buffer_status. The contents are
// always followed by a zero byte.
typedef struct {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
} Buffer;

Bytes bytes_of_text(const char *text);
bool bytes_start_with(Bytes bytes, const char *prefix);
// A text file's contents without the byte-order mark that some editors start it with.
Bytes bytes_without_mark(Bytes text);

// Adds `bytes` uninitialised bytes and returns them, or NULL if there is no memory.
uint8_t *buffer_extend(Buffer *buffer, size_t bytes);
void buffer_append(Buffer *buffer, const void *data, size_t bytes);
void buffer_format(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_clear(Buffer *buffer);
Bytes buffer_bytes(const Buffer *buffer);
// A copy of the contents, which lasts as long as the arena.
Bytes buffer_keep(const Buffer *buffer, Arena *arena);
const char *buffer_text(const Buffer *buffer);
Status buffer_status(const Buffer *buffer, Error *error);
void Buffer_release(Buffer *buffer);
