#include "base/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/no_memory.h"

enum { CHUNK_BYTES = 64 << 10, ALIGNMENT = 16 };
// An arena that is no longer small goes on in large chunks, on huge pages: walks over a large
// graph would otherwise miss the TLB at each node.
enum { LARGE_CHUNK_BYTES = 32 << 20, SMALL_ARENA_BYTES = 8 << 20 };

struct ArenaChunk {
    ArenaChunk *next;
    _Alignas(ALIGNMENT) char data[];
};

static char *add_chunk(Arena *arena, size_t bytes) {
    ArenaChunk *chunk = calloc(1, sizeof(ArenaChunk) + bytes);
    if (!chunk) {
        no_memory_raise();
    }
    if (bytes >= SMALL_ARENA_BYTES) {
        madvise(chunk->data - ((uintptr_t)chunk->data % (size_t)getpagesize()), bytes,
                MADV_HUGEPAGE);
    }
    arena->held_bytes += bytes;
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    return chunk->data;
}

void *arena_allocate(Arena *arena, size_t count, size_t item_bytes) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > PTRDIFF_MAX / 2) {
        no_memory_raise();
    }
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (bytes > CHUNK_BYTES / 4) {
        return add_chunk(arena, bytes);
    }
    if (!arena->next || bytes > arena->left_bytes) {
        size_t room = arena->held_bytes < SMALL_ARENA_BYTES ? CHUNK_BYTES : LARGE_CHUNK_BYTES;
        arena->next = add_chunk(arena, room);
        arena->left_bytes = room;
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left_bytes -= bytes;
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
    void *copy = arena_allocate(arena, bytes + 1, 1);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(arena, bytes, 1);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity) {
        return items;
    }
    int room = count ? 2 * count : 4;
    void *larger = arena_allocate(arena, (size_t)room, item_bytes);
    *capacity = room;
    return count ? memcpy(larger, items, (size_t)count * item_bytes) : larger;
}

void Arena_release(Arena *arena) {
    while (arena->chunks) {
        ArenaChunk *next = arena->chunks->next;
        free(arena->chunks);
        arena->chunks = next;
    }
    *arena = (Arena){0};
}
