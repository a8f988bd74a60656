#include "compiler/gpu/schedule/machine.h"

static const GpuMachine MACHINES[GPU_KINDS] = {
    // Targets do not say how large the GPU is. Schedules are chosen for a large one, which costs a
    // small one much less than the reverse would. This is fitted to an H100: see bench/results.md.
    {
        GPU_DISCRETE,
        .units = 132,
        .registers = 65536,
        .shared_words = 25600,
        .spare_registers = 64,
        .reserved_words = 256,
        .invocations = 1 << 17,
        .workgroup = 256,
        .line_elements = 32,
        .sector_elements = 8,
        .fold_lanes = 4,
        .thread_keys = 1,
        .unrolled_multiplies = 2048,
        .gemv_along_steps = true,
        .costs = {.busy_invocations = 256,
                  .multiply = 1 / 128.0,
                  .matrix = 1 / 1200.0,
                  .read = 1 / 1400.0,
                  .matrix_read = 1 / 32.0,
                  .fetch = 0.046,
                  .chunk = 0.53,
                  .result = 0.23,
                  .barrier = 37,
                  .latency = 1170,
                  .start = 530,
                  .dispatch = 5700,
                  .partial = 0.003},
    },
    // A driver that runs on a CPU, fitted to lavapipe. A unit holds one workgroup, every access to
    // memory costs about the same and far more than arithmetic, and unrolling only slows the
    // driver's compilation.
    {
        GPU_SOFTWARE,
        .units = 4,
        .spare_registers = 64,
        .reserved_words = 256,
        .invocations = 1 << 8,
        .workgroup = 32,
        .line_elements = 32,
        .sector_elements = 8,
        .fold_lanes = 16,
        .thread_keys = 4,
        .costs = {.multiply = 0.2,
                  .matrix = 1,
                  .read = 20,
                  .matrix_read = 20,
                  .fetch = 40,
                  .result = 60,
                  .barrier = 500,
                  .start = 5000,
                  .dispatch = 1e6,
                  .partial = 20},
    },
};

const GpuMachine *gpu_machine_of(const Target *target) {
    return &MACHINES[target_has(target, FEATURE_SOFTWARE) ? GPU_SOFTWARE : GPU_DISCRETE];
}

const GpuMachine *gpu_machine_choose(const Target *target, Chooser *chooser) {
    return &MACHINES[choose_machine(chooser, (int)gpu_machine_of(target)->kind, GPU_KINDS)];
}
