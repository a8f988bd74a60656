// Translates a kernel into an ELF object for x86-64, as artifacts/kernel_abi.h describes.
#pragma once

#include "compiler/compiler.h"
#include "compiler/loop/loop.h"

// Appends the object of a finished kernel to `code`. A listener hears "llvm" and "assembly". Safe
// to call from any thread.
Status x86_emit(const Kernel *kernel, const Listener *listener, Buffer *code, Error *error);
// The kernel's level, and only those of its target's features that it uses.
Target x86_demands(const Kernel *kernel);
