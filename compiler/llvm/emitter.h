// The state shared by the files that turn the loop IR into LLVM IR. What they build is already in
// SSA form and vectorised, so that it needs none of LLVM's IR passes.
#pragma once

#include <llvm-c/Core.h>

#include "compiler/loop/loop.h"

typedef struct Architecture Architecture;

typedef struct {
    const Kernel *kernel;
    const Architecture *architecture;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMValueRef function;
    LLVMValueRef *values; // by instruction; for a variable, its value at the point reached
    LLVMValueRef *bases;  // by memory
    LLVMValueRef zeros;   // read in place of the memory that a mask forbids
    int *marks;           // by instruction, for listing variables without repeats
    int mark;
} Emitter;

// control.c: adds the kernel's function to `module`.
void emit_kernel(const Kernel *kernel, const Architecture *architecture, LLVMModuleRef module);

// Goes on in a block that runs if `condition` holds. `other`, unless it is NULL, receives a block
// that runs if not. Returns the block where the ways are to join.
LLVMBasicBlockRef emit_branch(Emitter *emitter, LLVMValueRef condition, LLVMBasicBlockRef *other);
// Ends the current block with a jump to `target`, and returns the block that it ended.
LLVMBasicBlockRef emit_jump(Emitter *emitter, LLVMBasicBlockRef target);
LLVMValueRef emit_phi(Emitter *emitter, LLVMValueRef a, LLVMBasicBlockRef from_a, LLVMValueRef b,
                      LLVMBasicBlockRef from_b);

// values.c
LLVMTypeRef emit_type(const Emitter *emitter, ElementType type, int lanes);
LLVMValueRef emit_integer(const Emitter *emitter, ElementType type, int64_t value);
LLVMValueRef emit_operand(const Emitter *emitter, Value instruction, int number);
// The overloaded types of the intrinsic called `name` are `types`.
LLVMValueRef emit_intrinsic(Emitter *emitter, const char *name, LLVMTypeRef *types, int type_count,
                            LLVMValueRef *arguments, int argument_count);
LLVMValueRef emit_splat(Emitter *emitter, LLVMValueRef value, int lanes);
LLVMValueRef emit_constant(Emitter *emitter, Value instruction);
LLVMValueRef emit_ramp(Emitter *emitter, Value instruction);
LLVMValueRef emit_shuffle(Emitter *emitter, Value instruction);
LLVMValueRef emit_dot(Emitter *emitter, Value instruction);
LLVMValueRef emit_look_up(Emitter *emitter, Value instruction);
LLVMValueRef emit_apply(Emitter *emitter, Value instruction);

// memory.c
LLVMValueRef emit_load(Emitter *emitter, Value load);
void emit_store(Emitter *emitter, Value store);
void emit_prefetch(Emitter *emitter, Value prefetch);
