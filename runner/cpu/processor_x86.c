// Asks an x86-64 processor what it has.
#include "runner/cpu/processor.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <stdio.h>
#include <string.h>

enum {
    STATE_AVX = 0x06,    // XMM and YMM
    STATE_AVX512 = 0xE6, // and the masks, and all of 32 ZMM
};

// What each level of the x86-64 psABI adds, from v2.
static const uint32_t LEVELS[][FEATURE_WORD_COUNT] = {
    {
        [CPUID_1_ECX] =
            bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B,
        [CPUID_EXTENDED_ECX] = bit_LAHF_LM,
    },
    {
        [CPUID_1_ECX] = bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE,
        [CPUID_7_EBX] = bit_AVX2 | bit_BMI | bit_BMI2,
        [CPUID_EXTENDED_ECX] = bit_LZCNT,
        [CPUID_SAVED_STATE] = STATE_AVX,
    },
    {
        [CPUID_7_EBX] = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL,
        [CPUID_SAVED_STATE] = STATE_AVX512,
    },
};

static const struct {
    Feature feature;
    FeatureWord word;
    uint32_t bit;
} FEATURES[] = {
    {FEATURE_AVX512BF16, CPUID_7_1_EAX, 1U << 5},
    {FEATURE_AVX512VNNI, CPUID_7_ECX, 1U << 11},
    {FEATURE_AVXVNNI, CPUID_7_1_EAX, 1U << 4},
};

typedef struct {
    uint32_t eax, ebx, ecx, edx;
} Leaf;

// A hypervisor takes microseconds over each, so none is asked twice.
static Leaf read_leaf(uint32_t leaf, uint32_t subleaf) {
    Leaf result;
    __cpuid_count(leaf, subleaf, result.eax, result.ebx, result.ecx, result.edx);
    return result;
}

Processor processor_probe(void) {
    Processor processor = {0};
    uint32_t *words = processor.words;
    words[CPUID_1_ECX] = read_leaf(1, 0).ecx;
    words[CPUID_EXTENDED_ECX] = read_leaf(0x80000001, 0).ecx;
    if (read_leaf(0, 0).eax >= 7) {
        Leaf features = read_leaf(7, 0);
        words[CPUID_7_EBX] = features.ebx;
        words[CPUID_7_ECX] = features.ecx;
        words[CPUID_7_1_EAX] = features.eax >= 1 ? read_leaf(7, 1).eax : 0;
    }
    if (words[CPUID_1_ECX] & bit_OSXSAVE) {
        __asm__("xgetbv" : "=a"(words[CPUID_SAVED_STATE]) : "c"(0) : "edx");
    }
    for (uint32_t i = 0; i < 3; i++) {
        Leaf text = read_leaf(0x80000002 + i, 0);
        memcpy(processor.brand + (i * sizeof text), &text, sizeof text);
    }
    size_t blanks = strspn(processor.brand, " ");
    memmove(processor.brand, processor.brand + blanks, sizeof processor.brand - blanks);
    for (size_t end = strlen(processor.brand); end && processor.brand[end - 1] == ' '; end--) {
        processor.brand[end - 1] = 0;
    }
    // A cloud gives one name with no number to several generations, which tune differently.
    if (strcspn(processor.brand, "0123456789") >= strcspn(processor.brand, "@")) {
        uint32_t id = read_leaf(1, 0).eax;
        size_t end = strlen(processor.brand);
        snprintf(processor.brand + end, sizeof processor.brand - end, " (family %u, model %u)",
                 (id >> 8 & 0xF) + (id >> 20 & 0xFF), (id >> 4 & 0xF) | (id >> 12 & 0xF0));
    }
    return processor;
}

static bool has_all(const Processor *processor, const uint32_t *needed) {
    for (int i = 0; i < FEATURE_WORD_COUNT; i++) {
        if (needed[i] & ~processor->words[i]) {
            return false;
        }
    }
    return true;
}

Target processor_target(const Processor *processor) {
    Target target = {TARGET_X86, 1};
    for (size_t i = 0; i < COUNT_OF(LEVELS) && has_all(processor, LEVELS[i]); i++) {
        target.level++;
    }
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        if (processor->words[FEATURES[i].word] & FEATURES[i].bit) {
            target_add(&target, FEATURES[i].feature);
        }
    }
    return target;
}

#endif
