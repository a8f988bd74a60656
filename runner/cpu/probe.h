// What this processor can run, and how much of the machine this process may use.
#pragma once

#include "artifacts/target.h"

// The words in which the processor and the operating system state their features.
typedef enum {
    CPUID_1_ECX,
    CPUID_7_EBX,
    CPUID_7_ECX,
    CPUID_7_1_EAX,
    CPUID_EXTENDED_ECX,
    CPUID_SAVED_STATE, // XCR0: the registers that the operating system saves
    CPUID_WORD_COUNT,
} CpuidWord;

typedef struct {
    uint32_t words[CPUID_WORD_COUNT];
    char brand[49];
} Processor;

Processor processor_probe(void);
// Its level is 1 if it is too old for any target.
Target processor_target(const Processor *processor);

// The CPUs in the affinity mask, or the cgroups' quota if that is less.
int probe_threads(void);
// The least CPU quota, rounded up, of the groups that `membership` (as /proc/self/cgroup) names
// under `root` (as /sys/fs/cgroup), and of their parents. INT_MAX if there is none.
int probe_cpu_quota(const char *membership, const char *root);
