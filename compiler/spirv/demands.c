#include "compiler/spirv/demands.h"

#include <inttypes.h>

#include "artifacts/kernel_abi.h"
#include "base/integer.h"

static Status check_limit(const char *what, int64_t needed, int64_t limit, Error *error) {
    if (needed > limit) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported on this Vulkan target: a kernel needs %" PRId64
                    " %s, and the limit is %" PRId64,
                    needed, what, limit);
    }
    return STATUS_OK;
}

// The positions that a kernel's largest binding in segments surely has.
static int64_t largest_tensor(const Kernel *kernel) {
    int64_t largest = 0;
    FOR_EACH (memory, kernel->memories) {
        int64_t length = kernel->target.binding_bytes / element_info((*memory)->type)->bytes;
        largest = larger(largest, (*memory)->segments > 1 ? (*memory)->segments * length : 0);
    }
    return largest;
}

static uint64_t features_of(const Module *module, const Target *target) {
    const struct {
        bool used;
        Feature feature;
    } uses[] = {
        {module_has(module, SpvCapabilityDotProductKHR), FEATURE_DOT},
        // Matrices bring the type too, which is all that rounding to it needs.
        {module->types[TYPE_F16_PAIR] && target_has(target, FEATURE_F16), FEATURE_F16},
        {module->types[TYPE_F64], FEATURE_F64},
        {module->bf16, FEATURE_MATRIX_BF16},
        {module->types[TYPE_BYTE], FEATURE_STORAGE8},
        {module->types[TYPE_SHORT], FEATURE_STORAGE16},
    };
    uint64_t features = 0;
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        features |= uses[i].used ? UINT64_C(1) << uses[i].feature : 0;
    }
    return features;
}

Status demands_find(const Storage *storage, int64_t farthest_index, Target *demands, Error *error) {
    const Kernel *kernel = storage->kernel;
    const Target *target = &kernel->target;
    Target used = {
        .family = TARGET_VULKAN,
        // No GPU is to take what was scheduled for a CPU.
        .features = features_of(storage->module, target) |
                    (target->features & UINT64_C(1) << FEATURE_SOFTWARE),
        .bindings = storage->bindings,
        .binding_bytes = target->binding_bytes,
        .shared_bytes = storage->shared_bytes,
        .invocations = kernel->invocations,
        .push_bytes = 4 * (1 + (int64_t)kernel->scalar_count),
        .subgroup = kernel->has_subgroups ? target->subgroup : 0,
    };
    if (kernel->matrices && kernel->matrices->left == ELEMENT_I8) {
        used.matrix_i8 = target->matrix_i8;
    } else if (kernel->matrices) {
        used.matrix = target->matrix;
    }
    if (target_has(&used, FEATURE_F64) && target_has(target, FEATURE_NO_F64)) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported f64: the target lacks the capability Float64");
    }
    TRY(check_limit("bytes of shared memory", used.shared_bytes, target->shared_bytes, error));
    TRY(check_limit("invocations", used.invocations, target->invocations, error));
    TRY(check_limit("bytes of push constants", used.push_bytes, target->push_bytes, error));
    TRY(check_limit("positions", larger(farthest_index, largest_tensor(kernel)), VULKAN_INDEX_LIMIT,
                    error));
    TRY(check_limit("positions", kernel->farthest_position, INT32_MAX, error));
    Target baseline;
    TRY(target_parse("vulkan", &baseline, error));
    baseline.bindings = smaller(baseline.bindings, target->bindings);
    baseline.shared_bytes = smaller(baseline.shared_bytes, target->shared_bytes);
    baseline.invocations = smaller(baseline.invocations, target->invocations);
    baseline.push_bytes = smaller(baseline.push_bytes, target->push_bytes);
    *demands = target_union(&baseline, &used);
    demands->binding_bytes = used.binding_bytes;
    return STATUS_OK;
}
