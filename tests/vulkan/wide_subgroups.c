#include "wide_subgroups.h"

#include <spirv/unified1/spirv.h>
#include <stdbool.h>
#include <string.h>

enum { HEADER_WORDS = 5, BOUND_WORD = 3 };

// The ids are 0 until their instructions are met.
typedef struct {
    uint32_t *out;
    size_t count;
    uint32_t width, invocations;
    uint32_t word;             // the type
    uint32_t member, subgroup; // built-in variables; the first now counts in the whole workgroup
    uint32_t width_constant, scope, semantics, pointer, exchange;
} Rewriter;

static void append(Rewriter *rewriter, SpvOp op, const uint32_t *operands, size_t count) {
    rewriter->out[rewriter->count] = ((uint32_t)(count + 1) << SpvWordCountShift) | op;
    memcpy(&rewriter->out[rewriter->count + 1], operands, count * sizeof *operands);
    rewriter->count += count + 1;
}

#define APPEND(rewriter, op, ...)                         \
    append(rewriter, op, (const uint32_t[]){__VA_ARGS__}, \
           sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

static uint32_t new_id(Rewriter *rewriter) {
    return rewriter->out[BOUND_WORD]++;
}

// `second` is 0 for an instruction with one operand.
static uint32_t add_value(Rewriter *rewriter, SpvOp op, uint32_t type, uint32_t first,
                          uint32_t second) {
    uint32_t id = new_id(rewriter);
    append(rewriter, op, (const uint32_t[]){type, id, first, second}, second ? 4 : 3);
    return id;
}

static uint32_t add_constant(Rewriter *rewriter, uint32_t number) {
    return add_value(rewriter, SpvOpConstant, rewriter->word, number, 0);
}

static void declare_exchange(Rewriter *rewriter) {
    rewriter->width_constant = add_constant(rewriter, rewriter->width);
    rewriter->scope = add_constant(rewriter, SpvScopeWorkgroup);
    rewriter->semantics = add_constant(rewriter, SpvMemorySemanticsAcquireReleaseMask |
                                                     SpvMemorySemanticsWorkgroupMemoryMask);
    uint32_t length = add_constant(rewriter, rewriter->invocations);
    uint32_t array = new_id(rewriter);
    uint32_t whole = new_id(rewriter);
    rewriter->pointer = new_id(rewriter);
    APPEND(rewriter, SpvOpTypeArray, array, rewriter->word, length);
    APPEND(rewriter, SpvOpTypePointer, whole, SpvStorageClassWorkgroup, array);
    APPEND(rewriter, SpvOpTypePointer, rewriter->pointer, SpvStorageClassWorkgroup, rewriter->word);
    rewriter->exchange = add_value(rewriter, SpvOpVariable, whole, SpvStorageClassWorkgroup, 0);
}

static uint32_t add_invocation(Rewriter *rewriter) {
    return add_value(rewriter, SpvOpLoad, rewriter->word, rewriter->member, 0);
}

static uint32_t add_place(Rewriter *rewriter, uint32_t invocation) {
    return add_value(rewriter, SpvOpAccessChain, rewriter->pointer, rewriter->exchange, invocation);
}

// A mask of the width or more names no member, so the one that it reads here is as good as any.
static void add_shuffle(Rewriter *rewriter, uint32_t result, uint32_t value, uint32_t mask) {
    uint32_t own = add_invocation(rewriter);
    uint32_t inside =
        add_value(rewriter, SpvOpUMod, rewriter->word, mask, rewriter->width_constant);
    uint32_t other = add_value(rewriter, SpvOpBitwiseXor, rewriter->word, own, inside);
    uint32_t to = add_place(rewriter, own);
    uint32_t from = add_place(rewriter, other);
    APPEND(rewriter, SpvOpStore, to, value);
    APPEND(rewriter, SpvOpControlBarrier, rewriter->scope, rewriter->scope, rewriter->semantics);
    APPEND(rewriter, SpvOpLoad, rewriter->word, result, from);
    APPEND(rewriter, SpvOpControlBarrier, rewriter->scope, rewriter->scope, rewriter->semantics);
}

static bool names_built_in(SpvOp op, const uint32_t *operands, SpvBuiltIn which) {
    return op == SpvOpDecorate && operands[1] == SpvDecorationBuiltIn && operands[2] == which;
}

static void rewrite(Rewriter *rewriter, SpvOp op, const uint32_t *operands, size_t count) {
    if (op == SpvOpExecutionMode && operands[1] == SpvExecutionModeLocalSize) {
        rewriter->invocations = operands[2];
    } else if (op == SpvOpTypeInt && operands[1] == 32 && !operands[2]) {
        rewriter->word = operands[0];
    } else if (names_built_in(op, operands, SpvBuiltInSubgroupId)) {
        rewriter->subgroup = operands[0];
    } else if (op == SpvOpFunction && rewriter->member) {
        declare_exchange(rewriter);
    }
    if (names_built_in(op, operands, SpvBuiltInSubgroupLocalInvocationId)) {
        rewriter->member = operands[0];
        APPEND(rewriter, op, operands[0], operands[1], SpvBuiltInLocalInvocationIndex);
    } else if (op == SpvOpLoad &&
               (operands[2] == rewriter->member || operands[2] == rewriter->subgroup)) {
        uint32_t invocation = add_invocation(rewriter);
        APPEND(rewriter, operands[2] == rewriter->member ? SpvOpUMod : SpvOpUDiv, operands[0],
               operands[1], invocation, rewriter->width_constant);
    } else if (op == SpvOpControlBarrier && rewriter->member) {
        APPEND(rewriter, op, rewriter->scope, rewriter->scope, operands[2]);
    } else if (op == SpvOpGroupNonUniformShuffleXor) {
        add_shuffle(rewriter, operands[1], operands[3], operands[4]);
    } else {
        append(rewriter, op, operands, count);
    }
}

size_t widen_subgroups(const uint32_t *words, size_t count, uint32_t width, uint32_t *out) {
    Rewriter rewriter = {out, HEADER_WORDS, width};
    memcpy(out, words, HEADER_WORDS * sizeof *words);
    for (size_t at = HEADER_WORDS; at < count; at += words[at] >> SpvWordCountShift) {
        rewrite(&rewriter, (SpvOp)(words[at] & SpvOpCodeMask), &words[at + 1],
                (words[at] >> SpvWordCountShift) - 1);
    }
    return rewriter.member && rewriter.invocations % width ? 0 : rewriter.count;
}
