// What this processor can run, and the little else in which a device depends on its architecture.
#pragma once

#include <elf.h>

#include "artifacts/target.h"

#ifdef __x86_64__

enum { PROCESSOR_ELF_MACHINE = EM_X86_64 };

// The words in which the processor and the operating system state their features.
typedef enum {
    CPUID_1_ECX,
    CPUID_7_EBX,
    CPUID_7_ECX,
    CPUID_7_1_EAX,
    CPUID_EXTENDED_ECX,
    CPUID_SAVED_STATE, // XCR0: the registers that the operating system saves
    FEATURE_WORD_COUNT,
} FeatureWord;

// Passes a moment in a loop that waits.
static inline void processor_pause(void) {
    __builtin_ia32_pause();
}

// A thread calls this before it runs code that another one may have loaded.
static inline void processor_see_new_code(void) {
}

#elif defined(__aarch64__)

enum { PROCESSOR_ELF_MACHINE = EM_AARCH64 };

typedef enum { WORD_HWCAP, WORD_HWCAP2, FEATURE_WORD_COUNT } FeatureWord;

// YIELD takes no time on a core with one thread.
static inline void processor_pause(void) {
    __asm__ volatile("isb");
}

// The loader's flush reaches every core's cache, but not what a core has already fetched.
static inline void processor_see_new_code(void) {
    __asm__ volatile("isb" ::: "memory");
}

#else
#error "croft runs on x86-64 and AArch64"
#endif

typedef struct {
    uint32_t words[FEATURE_WORD_COUNT];
    char brand[80];
} Processor;

Processor processor_probe(void);
// The level of an x86-64 processor is 1 if it is too old for any target.
Target processor_target(const Processor *processor);
