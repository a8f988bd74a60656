// What each file of tests/fuzz defines. It may refuse its input, and must not crash, leak or hang.
#pragma once

#include <stdlib.h>

#include "base/buffer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void fuzz_require(bool holds) {
    if (!holds) {
        abort();
    }
}
