#include "compiler/import/names.h"

#include <string.h>

// The entry with this name, or the free one where it belongs.
static NameEntry *entry_for(const Names *names, Bytes name) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < name.size; i++) {
        hash = (hash ^ name.data[i]) * 0x100000001B3;
    }
    for (size_t slot = hash ^ (hash >> 32);; slot++) {
        NameEntry *entry = &names->entries[slot & (names->capacity - 1)];
        if (!entry->name.data || (entry->name.size == name.size &&
                                  memcmp(entry->name.data, name.data, name.size) == 0)) {
            return entry;
        }
    }
}

const void *names_find(const Names *names, Bytes name) {
    return names->capacity ? entry_for(names, name)->value : NULL;
}

static void grow(Arena *arena, Names *names) {
    Names old = *names;
    names->capacity = old.capacity ? 2 * old.capacity : 64;
    names->entries = NEW_ARRAY(arena, NameEntry, names->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.entries[i].name.data) {
            *entry_for(names, old.entries[i].name) = old.entries[i];
        }
    }
}

void names_set(Arena *arena, Names *names, Bytes name, const void *value) {
    if (2 * names->count >= names->capacity) {
        grow(arena, names);
    }
    NameEntry *entry = entry_for(names, name);
    names->count += !entry->name.data;
    *entry = (NameEntry){name, value};
}
