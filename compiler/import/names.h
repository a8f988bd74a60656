// A hash table from names to pointers.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

typedef struct {
    Bytes name;
    const void *value;
} NameEntry;

// Start it as {0}. It borrows the names.
typedef struct {
    NameEntry *entries;
    size_t capacity;
    size_t count;
} Names;

// NULL if the name was never set, or was set to NULL.
const void *names_find(const Names *names, Bytes name);
void names_set(Arena *arena, Names *names, Bytes name, const void *value);
