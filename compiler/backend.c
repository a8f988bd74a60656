#include "compiler/backend.h"

static InstructionSet x86_instructions(const Target *target) {
    return (InstructionSet){
        .index_bits = 64,
        .fused_multiply_add = target->level >= 3,
        .widens_f16 = target->level >= 3,
        .rounds_to_f16 = target->level >= 3,
        .rounds_f64 = true,
        .cheap_shuffles = true,
    };
}

static InstructionSet aarch64_instructions(const Target *target) {
    return (InstructionSet){
        .index_bits = 64,
        .computes_f16 = target_has(target, FEATURE_FP16),
        .saturates = true,
        .exact_extremes = true,
        .multiplies_by_lane = true,
        .fused_multiply_add = true,
        .widens_f16 = true,
        .rounds_to_f16 = true,
        .rounds_f64 = true,
        .cheap_shuffles = true,
    };
}

// With a GPU's conversions to f16, NVIDIA's driver does not give the results of operations that are
// each rounded. Without AVX-512, lavapipe rounds an f64 wrongly, though it takes its floor rightly.
static InstructionSet vulkan_instructions(const Target *target) {
    return (InstructionSet){.index_bits = 32, .widens_f16 = target_has(target, FEATURE_F16)};
}

static const Backend BACKENDS[] = {
    [TARGET_X86] = {&CPU_PIPELINE, EMITTER_LLVM, x86_instructions},
    [TARGET_VULKAN] = {&GPU_PIPELINE, EMITTER_SPIRV, vulkan_instructions},
    [TARGET_AARCH64] = {&CPU_PIPELINE, EMITTER_LLVM, aarch64_instructions},
};

static const Listing LISTINGS[][4] = {
    [EMITTER_LLVM] = {{"llvm", "ll"}, {"assembly", "s"}, {"variant", "o"}},
    [EMITTER_SPIRV] = {{"spirv", "spvasm"}, {"variant", "spv"}},
};

const Backend *backend_of(const Target *target) {
    return &BACKENDS[target->family];
}

const Pipeline *pipeline_of(const Target *target) {
    return backend_of(target)->pipeline;
}

const Listing *backend_listings(const Target *target) {
    return LISTINGS[backend_of(target)->emitter];
}
