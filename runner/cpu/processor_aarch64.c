// Asks Linux what an AArch64 processor has. It names only the features that all the cores share.
#include "runner/cpu/processor.h"

#ifdef __aarch64__

#include <stdio.h>
#include <sys/auxv.h>

#include "runner/cpu/probe.h"

static const struct {
    Feature feature;
    FeatureWord word;
    uint32_t bits;
} FEATURES[] = {
    {FEATURE_DOTPROD, WORD_HWCAP, HWCAP_ASIMDDP},
    {FEATURE_I8MM, WORD_HWCAP2, HWCAP2_I8MM},
    {FEATURE_FP16, WORD_HWCAP, HWCAP_FPHP | HWCAP_ASIMDHP},
    {FEATURE_BF16, WORD_HWCAP2, HWCAP2_BF16},
};

enum { IMPLEMENTER_ARM = 0x41 };

// Arm's own cores, by the part number in MIDR_EL1.
static const struct {
    unsigned part;
    const char *name;
} CORES[] = {
    {0xD03, "Cortex-A53"},  {0xD05, "Cortex-A55"},  {0xD07, "Cortex-A57"},  {0xD08, "Cortex-A72"},
    {0xD09, "Cortex-A73"},  {0xD0A, "Cortex-A75"},  {0xD0B, "Cortex-A76"},  {0xD0C, "Neoverse N1"},
    {0xD0D, "Cortex-A77"},  {0xD40, "Neoverse V1"}, {0xD41, "Cortex-A78"},  {0xD42, "Cortex-A78AE"},
    {0xD44, "Cortex-X1"},   {0xD46, "Cortex-A510"}, {0xD47, "Cortex-A710"}, {0xD48, "Cortex-X2"},
    {0xD49, "Neoverse N2"}, {0xD4F, "Neoverse V2"}, {0xD81, "Cortex-A720"}, {0xD84, "Neoverse V3"},
};

// That of the fastest core, so that a machine has one name whichever core asks.
static uint64_t read_identity(const Processor *processor) {
    CpuSet allowed = {0};
    int fastest = 0;
    sched_getaffinity(0, sizeof allowed, allowed.bits);
    probe_fast_cpus(&allowed, CPU_FOLDER, &fastest);
    uint64_t identity =
        (uint64_t)probe_cpu_number(CPU_FOLDER, fastest, "regs/identification/midr_el1");
    if (!identity && (processor->words[WORD_HWCAP] & HWCAP_CPUID)) {
        __asm__("mrs %0, midr_el1" : "=r"(identity));
    }
    return identity;
}

Processor processor_probe(void) {
    Processor processor = {{(uint32_t)getauxval(AT_HWCAP), (uint32_t)getauxval(AT_HWCAP2)}};
    uint64_t identity = read_identity(&processor);
    unsigned implementer = (identity >> 24) & 0xFF;
    unsigned part = (identity >> 4) & 0xFFF;
    snprintf(processor.brand, sizeof processor.brand, "AArch64 (implementer 0x%02x, part 0x%03x)",
             implementer, part);
    for (size_t i = 0; implementer == IMPLEMENTER_ARM && i < COUNT_OF(CORES); i++) {
        if (CORES[i].part == part) {
            snprintf(processor.brand, sizeof processor.brand, "Arm %s", CORES[i].name);
        }
    }
    return processor;
}

Target processor_target(const Processor *processor) {
    Target target = {TARGET_AARCH64};
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        if ((processor->words[FEATURES[i].word] & FEATURES[i].bits) == FEATURES[i].bits) {
            target_add(&target, FEATURES[i].feature);
        }
    }
    return target;
}

#endif
