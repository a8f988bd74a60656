// x86-64.
#include <llvm-c/Target.h>
#include <string.h>

#include "compiler/llvm/architecture.h"

// The schedules choose vector widths and gathers themselves, so LLVM is to emit them as they are.
static const struct ProcessorLevel LEVELS[] = {
    [2] = {"x86-64-v2", ""},
    [3] = {"x86-64-v3", "+fast-gather"},
    [4] = {"x86-64-v4", "-prefer-256-bit"},
};

static void initialize(void) {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
}

// For vectors of 16, 32 and 64 bytes.
static const struct {
    const char *instruction;
    const char *names[3];
    bool adds; // it takes the sums too
} INTRINSICS[] = {
    {"pmaddwd",
     {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512"}},
    {"pmaddubsw",
     {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
      "llvm.x86.avx512.pmaddubs.w.512"}},
    {"vpdpbusd", {NULL, "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpbusd.512"}, true},
    {"vdpbf16ps", {NULL, NULL, "llvm.x86.avx512bf16.dpbf16ps.512"}, true},
};

static LLVMValueRef dot(Emitter *emitter, Value dot, LLVMValueRef left, LLVMValueRef right,
                        LLVMValueRef sums) {
    size_t row = 0;
    while (strcmp(INTRINSICS[row].instruction, dot->instruction->name) != 0) {
        row++;
    }
    const char *name = INTRINSICS[row].names[dot->lanes * element_info(dot->type)->bytes / 32];
    // Unsigned bytes come first.
    bool swaps = dot->instruction->right == ELEMENT_U8;
    LLVMValueRef arguments[] = {sums, swaps ? right : left, swaps ? left : right};
    if (INTRINSICS[row].adds) {
        return emit_intrinsic(emitter, name, NULL, 0, arguments, 3);
    }
    LLVMValueRef products = emit_intrinsic(emitter, name, NULL, 0, arguments + 1, 2);
    return LLVMBuildAdd(emitter->builder, sums, products, "");
}

static LLVMValueRef look_up(Emitter *emitter, LLVMValueRef operands[2]) {
    static const char *const NAMES[] = {"llvm.x86.ssse3.pshuf.b.128", "llvm.x86.avx2.pshuf.b",
                                        "llvm.x86.avx512.pshuf.b.512"};
    const char *name = NAMES[LLVMGetVectorSize(LLVMTypeOf(operands[1])) / 32];
    return emit_intrinsic(emitter, name, NULL, 0, operands, 2);
}

static bool has_masks(const Target *target, int element_bytes, bool scattered) {
    return element_bytes >= 4 ? target->level >= 3 : target->level >= 4 && !scattered;
}

// LLVM 22 has two faults that follow from what it knows of a mask. With AVX-512 it fuses a
// truncation into a store, and if one lane is set, stores that lane at its old width. With AVX2 it
// cuts an access into registers, and may load the whole of one whose lanes are all off.
static bool must_hide_mask(const Target *target, int vector_bytes, bool stores_integers) {
    return target->level < 4 ? vector_bytes > 32 : stores_integers;
}

const Architecture ARCHITECTURE_X86 = {
    "x86_64-unknown-linux-gnu", initialize, LEVELS, dot, has_masks, must_hide_mask,
    .look_up = look_up,
};
