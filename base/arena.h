// Memory that is released all at once, and lists that grow inside it.
#pragma once

#include <stddef.h>

typedef struct ArenaChunk ArenaChunk;

// Start it as {0}. One thread at a time.
typedef struct {
    ArenaChunk *chunks;
    char *next;
    size_t left_bytes, held_bytes;
} Arena;

// Zeroed and aligned to 16 bytes. When the system has no memory it calls no_memory_raise, so sizes
// that come from outside are checked first, and tensor data is allocated elsewhere.
void *arena_allocate(Arena *arena, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));
// The copy is followed by a zero byte.
void *arena_copy(Arena *arena, const void *data, size_t bytes) __attribute__((returns_nonnull));
char *arena_format(Arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));
void Arena_release(Arena *arena);

#define NEW(arena, Type) ((Type *)arena_allocate((arena), 1, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) \
    ((Type *)arena_allocate((arena), (size_t)(count), sizeof(Type)))

#define LIST(Type)    \
    struct {          \
        Type *items;  \
        int count;    \
        int capacity; \
    }

// Returns storage that holds the `count` items and has room for one more.
void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes)
    __attribute__((returns_nonnull));

// Appends to a LIST. The item is evaluated first, so it may itself append to the list.
#define PUSH(arena, list, ...)                                                                  \
    do {                                                                                        \
        __typeof__(*(list)->items) pushed_item = __VA_ARGS__;                                   \
        (list)->items = (__typeof__((list)->items))arena_grow((arena), (void *)(list)->items,   \
                                                              (list)->count, &(list)->capacity, \
                                                              sizeof(__typeof__(pushed_item))); \
        (list)->items[(list)->count++] = pushed_item;                                           \
    } while (0)

// Visits each item of a LIST through the pointer `item`. The list must not grow meanwhile.
#define FOR_EACH(item, list)                             \
    for (__typeof__(*(list).items) *item = (list).items; \
         item && item < (list).items + (list).count; item++)
