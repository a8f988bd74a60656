// A kernel's memories as SPIR-V variables, and its loads and stores.
//
// All memory is words. An access takes up to four at once where its alignment is known. An element
// below a word is stored with atomics, which leave its neighbours alone, unless the target has
// storage of its size.
#pragma once

#include "compiler/spirv/facts.h"
#include "compiler/spirv/lane.h"

enum { WIDEST_ACCESS = 4 }; // in words

typedef struct {
    Module *module;
    const Kernel *kernel;
    const Facts *facts;
    struct Region *regions;     // by memory
    Id block_types[TYPE_COUNT]; // of a binding, by the type of one access
    int64_t bindings;
    int64_t shared_bytes;
    bool rereads_bindings; // some binding is both stored and loaded
} Storage;

// The operands of a load or store, lane by lane. The mask may be NULL.
typedef struct {
    const Instruction *instruction;
    const Lane *address;
    const Lane *mask;
} Access;

Storage storage_start(Module *module, const Kernel *kernel, const Facts *facts);
void storage_load(Storage *storage, Access access, Lane *values);
void storage_store(Storage *storage, Access access, const Lane *values);
// Points at the item of a local's array that starts with this element, and gives its size.
Id storage_point_at_item(Storage *storage, const Memory *memory, Term *element, int *item_bytes);
