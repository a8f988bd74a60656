// Translates a kernel into a SPIR-V 1.3 module for Vulkan 1.1, as artifacts/kernel_abi.h describes.
#pragma once

#include "compiler/loop/loop.h"

// Appends the module of a finished kernel to `code`, and says what a device needs to run it. That
// is no more than kernel->target, except for what the kernel cannot do without: f64, or more
// bindings. STATUS_UNSUPPORTED: it is past another of the target's limits.
Status spirv_emit(const Kernel *kernel, Buffer *code, Target *demands, Error *error);
// Lists a module that spirv_emit made, one instruction a line.
void spirv_print(Bytes module, Buffer *text);
