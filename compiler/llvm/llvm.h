// Translates a kernel into an ELF object for a CPU, as artifacts/kernel_abi.h describes.
#pragma once

#include "compiler/compiler.h"
#include "compiler/loop/loop.h"

// The kernel's level, and only those of its target's features that it uses.
Target llvm_demands(const Kernel *kernel);
// Appends the object of a finished kernel to `code`. A listener hears "llvm" and "assembly". Safe
// to call from any thread.
Status llvm_emit(const Kernel *kernel, const Listener *listener, Buffer *code, Target *demands,
                 Error *error);
