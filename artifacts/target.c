#include "artifacts/target.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

static const struct {
    const char *name; // of a processor below the lowest level
    const char *device_kind;
    bool has_limits;
} FAMILIES[] = {
    [TARGET_X86] = {"x86-64", "cpu"},
    [TARGET_VULKAN] = {"vulkan", "vulkan", true},
    [TARGET_AARCH64] = {"aarch64", "cpu"},
};

// Each family's least comes first.
static const struct {
    const char *name;
    Target target;
    const char *adds; // to the level below
} BASES[] = {
    {"x86-64-v2", {TARGET_X86, 2}, "SSE4.2 and POPCNT"},
    {"x86-64-v3", {TARGET_X86, 3}, "AVX2, FMA, F16C and BMI2"},
    {"x86-64-v4", {TARGET_X86, 4}, "AVX-512 F, BW, CD, DQ and VL"},
    {"aarch64", {TARGET_AARCH64}, "NEON"},
    {"vulkan",
     {TARGET_VULKAN, .bindings = 8, .binding_bytes = 128 << 20, .shared_bytes = 16 << 10,
      .invocations = 256, .push_bytes = 128}},
};

static const struct {
    const char *name;
    TargetFamily family;
    int least_level;
} FEATURES[] = {
#define X(name, spelling, family, level) {spelling, TARGET_##family, level},
    TARGET_FEATURES(X)
#undef X
};

// All but the first kind must match between code and device.
typedef enum { LIMIT_LEAST, LIMIT_SUBGROUP, LIMIT_SHAPE } LimitKind;

enum { LEAST_SUBGROUP = 2, MOST_SUBGROUP = 128 };

static const struct {
    const char *name;
    size_t offset;
    LimitKind kind;
} LIMITS[] = {
    {"bindings", offsetof(Target, bindings)},
    {"binding_bytes", offsetof(Target, binding_bytes)},
    {"shared_bytes", offsetof(Target, shared_bytes)},
    {"invocations", offsetof(Target, invocations)},
    {"push_bytes", offsetof(Target, push_bytes)},
    {"subgroup", offsetof(Target, subgroup), LIMIT_SUBGROUP},
    {"matrix", offsetof(Target, matrix), LIMIT_SHAPE},
    {"matrix_i8", offsetof(Target, matrix_i8), LIMIT_SHAPE},
};

// A cube is spelled as its side.
static const struct {
    int64_t shape;
    const char *name, *side;
} SHAPES[] = {
#define X(m, n, k) \
    {MATRIX_SHAPE(m, n, k), #m "x" #n "x" #k, (m) == (n) && (n) == (k) ? #m : #m "x" #n "x" #k},
    MATRIX_SHAPES(X)
#undef X
};

const Target *target_base(int number) {
    return (size_t)number < COUNT_OF(BASES) ? &BASES[number].target : NULL;
}

const Target *target_for_bytes(int number) {
    static const Target TARGETS[] = {
        {TARGET_X86, 3, UINT64_C(1) << FEATURE_AVXVNNI},
        {TARGET_X86, 4, UINT64_C(1) << FEATURE_AVX512VNNI},
        {TARGET_AARCH64, 0, UINT64_C(1) << FEATURE_DOTPROD},
        {TARGET_AARCH64, 0, UINT64_C(1) << FEATURE_DOTPROD | UINT64_C(1) << FEATURE_I8MM},
    };
    return (size_t)number < COUNT_OF(TARGETS) ? &TARGETS[number] : NULL;
}

const Target *target_for_bf16(int number) {
    static const Target TARGETS[] = {
        {TARGET_X86, 4, UINT64_C(1) << FEATURE_AVX512VNNI | UINT64_C(1) << FEATURE_AVX512BF16},
        {TARGET_AARCH64, 0,
         UINT64_C(1) << FEATURE_DOTPROD | UINT64_C(1) << FEATURE_I8MM |
             UINT64_C(1) << FEATURE_BF16},
    };
    return (size_t)number < COUNT_OF(TARGETS) ? &TARGETS[number] : NULL;
}

static int64_t limit_of(const Target *target, size_t limit) {
    int64_t value = 0;
    memcpy(&value, (const char *)target + LIMITS[limit].offset, sizeof value);
    return value;
}

static void set_limit(Target *target, size_t limit, int64_t value) {
    memcpy((char *)target + LIMITS[limit].offset, &value, sizeof value);
}

__attribute__((format(printf, 2, 3))) static void append(TargetText *text, const char *format,
                                                         ...) {
    size_t length = strlen(text->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->text + length, sizeof text->text - length, format, arguments);
    va_end(arguments);
}

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && strncmp(text, word, length) == 0;
}

static TargetText limit_text(const Target *target, size_t limit) {
    TargetText text = {0};
    for (size_t i = 0; LIMITS[limit].kind == LIMIT_SHAPE && i < COUNT_OF(SHAPES); i++) {
        if (SHAPES[i].shape == limit_of(target, limit)) {
            append(&text, "%s", SHAPES[i].side);
            return text;
        }
    }
    append(&text, "%" PRId64, limit_of(target, limit));
    return text;
}

static Status parse_shape(const char *text, size_t length, size_t limit, Target *target,
                          Error *error) {
    TargetText known = {0};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        if (is_word(text, length, SHAPES[i].name) || is_word(text, length, SHAPES[i].side)) {
            set_limit(target, limit, SHAPES[i].shape);
            return STATUS_OK;
        }
        append(&known, "%s%s", i ? ", " : "", SHAPES[i].side);
    }
    return FAIL(error, STATUS_INVALID, "%s must be one of %s", LIMITS[limit].name, known.text);
}

static Status parse_limit(const char *digits, size_t length, size_t limit, Target *target,
                          Error *error) {
    if (LIMITS[limit].kind == LIMIT_SHAPE && strspn(digits, "0") < length) {
        return parse_shape(digits, length, limit, target, error);
    }
    int64_t value = strtoll(digits, NULL, 10);
    if (LIMITS[limit].kind == LIMIT_SUBGROUP && value &&
        (value < LEAST_SUBGROUP || value > MOST_SUBGROUP || (value & (value - 1)))) {
        return FAIL(error, STATUS_INVALID, "%s must be a power of two from %d to %d",
                    LIMITS[limit].name, LEAST_SUBGROUP, MOST_SUBGROUP);
    }
    set_limit(target, limit, value);
    return STATUS_OK;
}

static bool may_have(const Target *target, Feature feature) {
    return FEATURES[feature].family == target->family &&
           FEATURES[feature].least_level <= target->level;
}

void target_add(Target *target, Feature feature) {
    target->features |= (uint64_t)may_have(target, feature) << feature;
}

// Reads one "feature" or "limit=N" of `length` characters.
static Status parse_addition(const char *text, size_t length, Target *target, Error *error) {
    TargetText known = {0};
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        if (!may_have(target, (Feature)i)) {
            continue;
        }
        if (is_word(text, length, FEATURES[i].name)) {
            target_add(target, (Feature)i);
            return STATUS_OK;
        }
        append(&known, " +%s", FEATURES[i].name);
    }
    size_t name_length = strcspn(text, "=+");
    for (size_t i = 0; FAMILIES[target->family].has_limits && i < COUNT_OF(LIMITS); i++) {
        const char *allowed = LIMITS[i].kind == LIMIT_SHAPE ? "0123456789x" : "0123456789";
        size_t digits = name_length < length ? strspn(text + name_length + 1, allowed) : 0;
        if (is_word(text, name_length, LIMITS[i].name) && digits > 0 && digits <= 15 &&
            name_length + 1 + digits == length) {
            return parse_limit(text + name_length + 1, digits, i, target, error);
        }
        append(&known, " +%s=N", LIMITS[i].name);
    }
    return FAIL(error, STATUS_INVALID, "unknown feature '+%.*s'; this target takes%s", (int)length,
                text, known.text[0] ? known.text : " no features");
}

Status target_parse(const char *text, Target *target, Error *error) {
    size_t length = strcspn(text, "+");
    size_t base = 0;
    TargetText known = {0};
    for (; base < COUNT_OF(BASES) && !is_word(text, length, BASES[base].name); base++) {
        append(&known, "%s%s", base ? ", " : "", BASES[base].name);
    }
    if (base == COUNT_OF(BASES)) {
        return FAIL(error, STATUS_INVALID, "unknown target '%s'; the targets are %s", text,
                    known.text);
    }
    *target = BASES[base].target;
    for (const char *rest = text + length; *rest; rest += length) {
        length = strcspn(++rest, "+");
        if (parse_addition(rest, length, target, error) != STATUS_OK) {
            return error_prefix(error, "target %s", BASES[base].name);
        }
    }
    if ((target->matrix || target->matrix_i8) && !target->subgroup) {
        return FAIL(error, STATUS_INVALID, "target %s: +matrix needs +subgroup", text);
    }
    if (target->subgroup && target_has(target, FEATURE_SPIRV_1_0)) {
        return FAIL(error, STATUS_INVALID, "target %s: SPIR-V 1.0 has no subgroups", text);
    }
    return STATUS_OK;
}

// NULL for a processor below the lowest level.
static const Target *base_of(const Target *target, const char **name, const char **adds) {
    for (size_t i = 0; i < COUNT_OF(BASES); i++) {
        if (BASES[i].target.family == target->family && BASES[i].target.level == target->level) {
            *name = BASES[i].name;
            *adds = BASES[i].adds;
            return &BASES[i].target;
        }
    }
    return NULL;
}

TargetText target_text(const Target *target) {
    const char *name = FAMILIES[target->family].name;
    const char *adds = NULL;
    const Target *base = base_of(target, &name, &adds);
    TargetText text = {0};
    append(&text, "%s", name);
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        if (target_has(target, (Feature)i)) {
            append(&text, "+%s", FEATURES[i].name);
        }
    }
    for (size_t i = 0; base && i < COUNT_OF(LIMITS); i++) {
        if (limit_of(target, i) != limit_of(base, i)) {
            append(&text, "+%s=%s", LIMITS[i].name, limit_text(target, i).text);
        }
    }
    return text;
}

bool target_has(const Target *target, Feature feature) {
    return (target->features >> feature) & 1;
}

static void list_missing(const Target *demands, const Target *device, TargetText *missing) {
    const char *name = "";
    const char *adds = NULL;
    base_of(demands, &name, &adds);
    if (demands->family != device->family) {
        append(missing, ", %s", name);
        return;
    }
    if (demands->level > device->level) {
        append(missing, ", %s (%s)", name, adds ? adds : "");
    }
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        if (target_has(demands, (Feature)i) && !target_has(device, (Feature)i)) {
            append(missing, ", %s", FEATURES[i].name);
        }
    }
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        bool must_match = LIMITS[i].kind != LIMIT_LEAST && limit_of(demands, i);
        if (must_match ? limit_of(demands, i) != limit_of(device, i)
                       : limit_of(demands, i) > limit_of(device, i)) {
            append(missing, ", %s=%s (it has %s)", LIMITS[i].name, limit_text(demands, i).text,
                   limit_text(device, i).text);
        }
    }
}

bool target_fits(const Target *demands, const Target *device, TargetText *missing) {
    TargetText list = {0};
    list_missing(demands, device, &list);
    if (missing) {
        *missing = (TargetText){0};
        append(missing, "%s", list.text + 2);
    }
    return !list.text[0];
}

Target target_union(const Target *a, const Target *b) {
    Target both = {a->family, (int)larger(a->level, b->level), a->features | b->features};
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        set_limit(&both, i, larger(limit_of(a, i), limit_of(b, i)));
    }
    return both;
}

bool target_same_family(const Target *a, const Target *b) {
    return a->family == b->family;
}

Target target_least(const Target *target) {
    size_t base = 0;
    while (BASES[base].target.family != target->family) {
        base++;
    }
    return BASES[base].target;
}

const char *target_device_kind(const Target *target) {
    return FAMILIES[target->family].device_kind;
}
