// The 16-bit floats, which the loop IR carries as the f32 of the same value.
#pragma once

#include "compiler/loop/loop.h"

// From the ui16 that memory holds, and back.
Value half_widen(Kernel *kernel, ElementType type, Value stored);
Value half_narrow(Kernel *kernel, ElementType type, Value value);
// Rounds an f32 or f64 once, to nearest even.
Value half_round(Kernel *kernel, ElementType type, Value value);
