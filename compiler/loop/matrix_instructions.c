#include "compiler/loop/matrix_instructions.h"

#define WITH(feature) (UINT64_C(1) << FEATURE_##feature)
#define LANES(name, depth, left, right, sum, family, ...)                                   \
    {name,          MATRIX_IN_LANES, 1,          0, depth, ELEMENT_##left, ELEMENT_##right, \
     ELEMENT_##sum, TARGET_##family, __VA_ARGS__}
#define PAIRS(name, depth, left, right, sum, family, features)                           \
    {name,          MATRIX_IN_PAIRS, 2, 2,       depth, ELEMENT_##left, ELEMENT_##right, \
     ELEMENT_##sum, TARGET_##family, 0, features}
#define COOPERATIVE(m, n, k, left, right, sum, features) \
    {"OpCooperativeMatrixMulAddKHR",                     \
     MATRIX_IN_SUBGROUP,                                 \
     m,                                                  \
     n,                                                  \
     k,                                                  \
     ELEMENT_##left,                                     \
     ELEMENT_##right,                                    \
     ELEMENT_##sum,                                      \
     TARGET_VULKAN,                                      \
     0,                                                  \
     features}

static const MatrixInstruction INSTRUCTIONS[] = {
    LANES("vpdpbusd", 4, U8, I8, I32, X86, 4, WITH(AVX512VNNI)),
    LANES("vpdpbusd", 4, I8, U8, I32, X86, 4, WITH(AVX512VNNI)),
    LANES("vpdpbusd", 4, U8, I8, I32, X86, 3, WITH(AVXVNNI)),
    LANES("vpdpbusd", 4, I8, U8, I32, X86, 3, WITH(AVXVNNI)),
    LANES("vdpbf16ps", 2, BF16, BF16, F32, X86, 4, WITH(AVX512BF16)),
    LANES("pmaddubsw", 4, I8, U8, I16, X86, 2),
    LANES("pmaddwd", 2, I16, I16, I32, X86, 2),
    PAIRS("smmla", 8, I8, I8, I32, AARCH64, WITH(I8MM)),
    PAIRS("ummla", 8, U8, U8, I32, AARCH64, WITH(I8MM)),
    PAIRS("usmmla", 8, U8, I8, I32, AARCH64, WITH(I8MM)),
    LANES("bfdot", 2, BF16, BF16, F32, AARCH64, 0, WITH(BF16)),
    LANES("sdot", 4, I8, I8, I32, AARCH64, 0, WITH(DOTPROD)),
    LANES("udot", 4, U8, U8, I32, AARCH64, 0, WITH(DOTPROD)),
    LANES("usdot", 4, U8, I8, I32, AARCH64, 0, WITH(I8MM)),
    LANES("usdot", 4, I8, U8, I32, AARCH64, 0, WITH(I8MM)),
    LANES("smull", 4, I8, I8, I32, AARCH64, 0), // and sadalp
    LANES("umull", 4, U8, U8, I32, AARCH64, 0), // and uadalp
    LANES("smlal", 2, I16, I16, I32, AARCH64, 0),
    {"OpSDot", MATRIX_IN_WORDS, 1, 1, 4, ELEMENT_I8, ELEMENT_I8, ELEMENT_I32, TARGET_VULKAN, 0,
     WITH(DOT)},
#define X(m, n, k)                                                \
    COOPERATIVE(m, n, k, F16, F16, F32, 0),                       \
        COOPERATIVE(m, n, k, BF16, BF16, F32, WITH(MATRIX_BF16)), \
        COOPERATIVE(m, n, k, I8, I8, I32, 0),
    MATRIX_SHAPES(X)
#undef X
};

// An x86-64 feature has the vectors of one level, so it counts at that level alone.
static bool has_instruction(const Target *target, const MatrixInstruction *instruction) {
    bool has_level = instruction->features ? target->level == instruction->level
                                           : target->level >= instruction->level;
    bool has_size = instruction->holder != MATRIX_IN_SUBGROUP ||
                    MATRIX_SHAPE(instruction->rows, instruction->columns, instruction->depth) ==
                        (instruction->left == ELEMENT_I8 ? target->matrix_i8 : target->matrix);
    return target->family == instruction->family && has_level && has_size &&
           (target->features & instruction->features) == instruction->features;
}

const MatrixInstruction *matrix_instruction_find(const Target *target, ElementType left,
                                                 ElementType right, ElementType sum) {
    for (size_t i = 0; i < COUNT_OF(INSTRUCTIONS); i++) {
        const MatrixInstruction *each = &INSTRUCTIONS[i];
        if (each->left == left && each->right == right && each->sum == sum &&
            each->holder != MATRIX_IN_PAIRS && has_instruction(target, each)) {
            return each;
        }
    }
    return NULL;
}

const MatrixInstruction *matrix_instruction_held(const Target *target, MatrixHolder holder,
                                                 ElementType factors) {
    for (size_t i = 0; i < COUNT_OF(INSTRUCTIONS); i++) {
        const MatrixInstruction *each = &INSTRUCTIONS[i];
        if (each->holder == holder && each->left == factors && each->right == factors &&
            has_instruction(target, each)) {
            return each;
        }
    }
    return NULL;
}

const MatrixInstruction *matrix_instruction_in_pairs(const Target *target, ElementType left,
                                                     ElementType right) {
    for (size_t i = 0; i < COUNT_OF(INSTRUCTIONS); i++) {
        const MatrixInstruction *each = &INSTRUCTIONS[i];
        if (each->holder == MATRIX_IN_PAIRS && each->left == left && each->right == right &&
            has_instruction(target, each)) {
            return each;
        }
    }
    return NULL;
}
