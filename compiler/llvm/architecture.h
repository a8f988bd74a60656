// What the LLVM emitter needs to know of a processor's architecture. Each has a file of its own.
#pragma once

#include "compiler/llvm/emitter.h"

struct Architecture {
    const char *triple;
    void (*initialize)(void); // LLVM's parts for it
    // By level: the processor, and how its tuning is changed.
    const struct ProcessorLevel {
        const char *name;
        const char *tuning;
    } *levels;
    // A LOOP_DOT. For one in lanes, `left` has been repeated in each.
    LLVMValueRef (*dot)(Emitter *emitter, Value dot, LLVMValueRef left, LLVMValueRef right,
                        LLVMValueRef sums);
    // Whether one instruction does a masked access. If not, LLVM branches on each lane.
    bool (*has_masks)(const Target *target, int element_bytes, bool scattered);
    // Whether LLVM gets a masked access wrong where it can tell what the mask is. It is asked
    // only of those that have an instruction.
    bool (*must_hide_mask)(const Target *target, int vector_bytes, bool stores_integers);
    // LLVM's name for a feature, where it is not the target's own.
    struct {
        const char *ours, *llvms;
    } renamed;
    // A LOOP_LOOK_UP.
    LLVMValueRef (*look_up)(Emitter *emitter, LLVMValueRef operands[2]);
};

extern const Architecture ARCHITECTURE_X86, ARCHITECTURE_AARCH64;
