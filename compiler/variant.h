// Compiles one executable for one target. This is the only part of croft that needs LLVM.
#pragma once

#include "compiler/compiler.h"
#include "compiler/loop/loop.h"

// Appends an ELF object or a SPIR-V module to `code`, and says what a device needs to run it. A
// listener hears "loop", and then "llvm" and "assembly", or "spirv".
Status compiler_variant(Bytes executable, const Target *target, const Listener *listener,
                        Buffer *code, Target *demands, Error *error);
// The last step of that, for a finished kernel.
Status compiler_emit(const Kernel *kernel, const Listener *listener, Buffer *code, Target *demands,
                     Error *error);
// A CPU's target without the features that make no difference to an executable's variant. Any other
// target is returned as it is.
Target compiler_least_target(Bytes executable, const Target *target);
// Names this compiler: a digest of its sources and of LLVM's version. It is in croft_identity,
// which does not link LLVM.
Digest compiler_identity(void);
