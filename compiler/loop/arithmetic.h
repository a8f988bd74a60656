// The full meaning of each operation of op.h, built from the loop IR's machine operations.
#pragma once

#include "compiler/loop/loop.h"

// What carries a type in the loop IR: f32 for the 16-bit floats, and otherwise the type itself.
ElementType loop_value_type(ElementType type);
// What holds it in memory: ui16 for the 16-bit floats, and ui8 for i1.
ElementType loop_storage_type(ElementType type);
Value loop_from_storage(Kernel *kernel, ElementType type, Value stored);
Value loop_to_storage(Kernel *kernel, ElementType type, Value value);

// `op` is OP_ADD or later. `type` is the result's type in the graph, and `from` that of the first
// operand. Operands may mix one lane with many.
Value loop_compute(Kernel *kernel, Op op, ElementType type, ElementType from,
                   const Value *operands);
