// Lets a library outlive an arena that cannot grow, with no check at each allocation. The failure
// unwinds the stack as a C++ exception would, and so runs the release of each SCOPED variable.
//
// So code that libcroft can reach holds what it owns in SCOPED variables, or in a struct that its
// caller releases, while it allocates from an arena. A thread, and a callback from another library,
// needs a catch of its own.
#pragma once

#include "base/error.h"

// Returns what `work` does, or STATUS_EXHAUSTED if it raises.
Status no_memory_catch(Status (*work)(void *context, Error *error), void *context, Error *error);
// Leaves for this thread's innermost catch. With none, it aborts.
void no_memory_raise(void) __attribute__((noreturn));
