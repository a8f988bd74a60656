// The runner's own kernel, which copies words. A transfer command between two kernels makes a GPU
// change engines, and that takes longer than a small kernel does.
#pragma once

#include "base/buffer.h"

enum {
    COPIER_TILE_WORDS = 256,
    COPIER_MOST_BYTES = 64 << 20, // past this, the change of engines hardly counts
};

// A variant, as artifacts/kernel_abi.h describes. It reads its first binding and writes its second,
// and its one scalar is the number of words.
Bytes copier_module(void);
