// AArch64, with NEON.
#include <llvm-c/Target.h>
#include <string.h>

#include "compiler/llvm/architecture.h"

enum { VECTOR_BYTES = 16 };

static const struct ProcessorLevel LEVELS[] = {{"generic", "+fix-cortex-a53-835769"}};

static void initialize(void) {
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
}

static const char *intrinsic_name(const Emitter *emitter, const char *instruction) {
    return arena_format(emitter->kernel->arena, "llvm.aarch64.neon.%s", instruction);
}

// Of a vector of words, the first halves of all of them, or the second halves. Each way is the one
// that becomes one instruction, given whether the words are all the same.
static LLVMValueRef halves_of_words(Emitter *emitter, LLVMValueRef words, bool are_same, int which,
                                    ElementType type) {
    enum { WORDS = VECTOR_BYTES / 4 };
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef halves = NULL;
    if (are_same) {
        words = LLVMBuildBitCast(builder, words, emit_type(emitter, ELEMENT_I16, 2 * WORDS), "");
        LLVMValueRef picks = emit_splat(emitter, emit_integer(emitter, ELEMENT_I32, which), WORDS);
        halves = LLVMBuildShuffleVector(builder, words, words, picks, "");
    } else {
        LLVMValueRef shift = emit_integer(emitter, ELEMENT_I32, (int64_t)16 * which);
        words = LLVMBuildBitCast(builder, words, emit_type(emitter, ELEMENT_I32, WORDS), "");
        words = LLVMBuildLShr(builder, words, emit_splat(emitter, shift, WORDS), "");
        halves = LLVMBuildTrunc(builder, words, emit_type(emitter, ELEMENT_I16, WORDS), "");
    }
    int lanes = VECTOR_BYTES / 2 / element_info(type)->bytes;
    return LLVMBuildBitCast(builder, halves, emit_type(emitter, type, lanes), "");
}

// Without dot products, each half of the words has a multiplication that widens. The products of
// bytes are then added in pairs.
static LLVMValueRef widening_dot(Emitter *emitter, const MatrixInstruction *instruction,
                                 LLVMValueRef left, LLVMValueRef right, LLVMValueRef sums) {
    ElementType type = instruction->left;
    bool is_signed = element_is_signed(type);
    bool of_bytes = element_info(type)->bytes == 1;
    LLVMTypeRef types[] = {LLVMTypeOf(sums), emit_type(emitter, ELEMENT_I16, VECTOR_BYTES / 2)};
    for (int half = 0; half < 2; half++) {
        LLVMValueRef factors[2] = {halves_of_words(emitter, right, false, half, type)};
        factors[1] = halves_of_words(emitter, left, true, half, type);
        LLVMValueRef products =
            emit_intrinsic(emitter, intrinsic_name(emitter, is_signed ? "smull" : "umull"),
                           &types[of_bytes], 1, factors, 2);
        if (of_bytes) {
            const char *name = intrinsic_name(emitter, is_signed ? "saddlp" : "uaddlp");
            products = emit_intrinsic(emitter, name, types, 2, &products, 1);
        }
        sums = LLVMBuildAdd(emitter->builder, sums, products, "");
    }
    return sums;
}

static LLVMValueRef dot(Emitter *emitter, Value dot, LLVMValueRef left, LLVMValueRef right,
                        LLVMValueRef sums) {
    const MatrixInstruction *instruction = dot->instruction;
    if (!instruction->features) {
        return widening_dot(emitter, instruction, left, right, sums);
    }
    // Only the second factor can be a lane. Of two signs, the unsigned bytes come first.
    bool swaps = instruction->holder == MATRIX_IN_LANES &&
                 (instruction->left == instruction->right || instruction->right == ELEMENT_U8);
    LLVMValueRef arguments[] = {sums, swaps ? right : left, swaps ? left : right};
    LLVMTypeRef types[] = {LLVMTypeOf(sums), LLVMTypeOf(left)};
    return emit_intrinsic(emitter, intrinsic_name(emitter, instruction->name), types, 2, arguments,
                          3);
}

static LLVMValueRef look_up(Emitter *emitter, LLVMValueRef operands[2]) {
    LLVMTypeRef type = LLVMTypeOf(operands[1]);
    return emit_intrinsic(emitter, intrinsic_name(emitter, "tbl1"), &type, 1, operands, 2);
}

static bool has_masks(const Target *target, int element_bytes, bool scattered) {
    (void)target, (void)element_bytes, (void)scattered;
    return false;
}

const Architecture ARCHITECTURE_AARCH64 = {
    .triple = "aarch64-unknown-linux-gnu",
    .initialize = initialize,
    .levels = LEVELS,
    .dot = dot,
    .look_up = look_up,
    .has_masks = has_masks,
    .renamed = {"fp16", "fullfp16"},
};
