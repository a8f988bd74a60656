// What generated code may assume: a processor's level and features, or Vulkan features and limits.
// A device's abilities and a variant's demands are targets too.
#pragma once

#include "base/buffer.h"

typedef enum { TARGET_X86, TARGET_VULKAN, TARGET_AARCH64 } TargetFamily;

enum { TARGET_LEVELS = 5 }; // every level is below this

// Name, spelling, family, and the least level that may have it. A processor's feature is spelled as
// its C compilers spell it.
#define TARGET_FEATURES(X)                                                                     \
    X(AVX512BF16, "avx512bf16", X86, 4)                                                        \
    X(AVX512VNNI, "avx512vnni", X86, 4)                                                        \
    X(AVXVNNI, "avxvnni", X86, 3)                                                              \
    X(DOTPROD, "dotprod", AARCH64, 0)                                                          \
    X(I8MM, "i8mm", AARCH64, 0)                                                                \
    X(FP16, "fp16", AARCH64, 0)                                                                \
    X(BF16, "bf16", AARCH64, 0)                                                                \
    X(DOT, "dot", VULKAN, 0)                                                                   \
    X(F16, "f16", VULKAN, 0)                                                                   \
    X(F64, "f64", VULKAN, 0)                                                                   \
    X(INT64, "int64", VULKAN, 0)                                                               \
    X(MATRIX_BF16, "matrix_bf16", VULKAN, 0)                                                   \
    /* The driver runs on a CPU, so a few invocations are enough. */                           \
    X(SOFTWARE, "software", VULKAN, 0)                                                         \
    X(STORAGE8, "storage8", VULKAN, 0)                                                         \
    X(STORAGE16, "storage16", VULKAN, 0)                                                       \
    /* These two hold the compiler back, so no variant demands them and no device has them. */ \
    X(NO_F64, "no_f64", VULKAN, 0)                                                             \
    X(SPIRV_1_0, "spirv1.0", VULKAN, 0)

// The shapes of cooperative matrices, as rows, columns and depth. A device's target has the first
// that its driver lists for each type.
// clang-format off
#define MATRIX_SHAPES(X) \
    X(16, 16, 32) X(16, 16, 16) X(16, 8, 32) X(8, 16, 32) X(16, 8, 16) \
    X(8, 16, 16) X(8, 8, 32) X(8, 8, 16) X(16, 8, 8) X(8, 8, 8)
// clang-format on
#define MATRIX_SHAPE(rows, columns, depth) \
    (((int64_t)(rows) << 32) | ((int64_t)(columns) << 16) | (depth))

// Bit numbers in Target.features. Only their spellings are stored.
typedef enum {
#define X(name, ...) FEATURE_##name,
    TARGET_FEATURES(X)
#undef X
} Feature;

typedef struct {
    TargetFamily family;
    int level; // x86-64: 2, 3 or 4; the others have only 0
    uint64_t features;
    // Vulkan's limits; 0 on a processor.
    int64_t bindings;
    int64_t binding_bytes;
    int64_t shared_bytes;
    int64_t invocations;
    int64_t push_bytes;
    // Code for one of these sizes runs with no other. 0: there are none such.
    int64_t subgroup;  // invocations of a subgroup, which is always full and can shuffle
    int64_t matrix;    // the MATRIX_SHAPE of cooperative matrices of f16, with sums in f32
    int64_t matrix_i8; // that of signed bytes, with sums in i32
} Target;

typedef struct {
    char text[256];
} TargetText;

// The targets with nothing added, from 0; NULL past the last.
const Target *target_base(int number);
// Likewise for the targets that multiply bytes faster than those do.
const Target *target_for_bytes(int number);
// And for those that multiply bf16 faster. They are no slower with bytes.
const Target *target_for_bf16(int number);
// Reads "x86-64-v4+avx512bf16" or "vulkan+f64+bindings=12".
Status target_parse(const char *text, Target *target, Error *error);
// The one spelling of a target, which target_parse reads back.
TargetText target_text(const Target *target);
bool target_has(const Target *target, Feature feature);
// Adds the feature, if the target's family and level may have it.
void target_add(Target *target, Feature feature);
// Whether `device` offers all that `demands` asks for. If not, `missing` lists what it lacks.
bool target_fits(const Target *demands, const Target *device, TargetText *missing);
// The least target that offers all that either one does. Both are of one family.
Target target_union(const Target *a, const Target *b);
// Whether code for one might run on the other, given enough features.
bool target_same_family(const Target *a, const Target *b);
// What every device of a target's family offers.
Target target_least(const Target *target);
// The kind of device that runs a target's code, as --device names it: "cpu" or "vulkan".
const char *target_device_kind(const Target *target);
