// Links a variant for this processor (see artifacts/kernel_abi.h) and maps it for running.
#pragma once

#include "artifacts/kernel_abi.h"
#include "base/buffer.h"

typedef struct {
    KernelFunction *function;
    void *image;
    size_t image_bytes;
} ElfKernel;

// `object` may be anything, and may then go away. The image is never both writable and executable.
Status elf_kernel_load(Bytes object, ElfKernel *kernel, Error *error);
void ElfKernel_release(ElfKernel *kernel);
