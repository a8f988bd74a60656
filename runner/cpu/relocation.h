// The relocations that a variant may have: how the place of a symbol is written into its code.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { RELOCATED_BYTES = 4 };

typedef struct Relocation Relocation;

// By ELF's numbers. NULL if a variant may not have it.
const Relocation *relocation_find(int machine, uint32_t type);
// Makes the word at `place` refer to `target`. Both count from `image`, which starts a page.
// Returns false if the word cannot hold that.
bool relocation_apply(const Relocation *relocation, uint8_t *image, int64_t place, int64_t target);
