// Programs that work on buffers: LHLO, and the executables of IREE's HAL. Before a module is
// verified, each such function is lowered to one over tensors. A buffer whose first contents it
// reads becomes an argument, and one that it writes becomes a result.
#pragma once

#include "compiler/import/mlir/dialect.h"

extern const OpDefinition LHLO_OPS[];
extern const OpDefinition MEMREF_OPS[];
extern const OpDefinition HAL_OPS[];
extern const OpDefinition FLOW_OPS[];

// Reports the first fault that lowering finds. The others are left to mlir_verify.
void buffers_lower(Module *module);
