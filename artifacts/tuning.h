// Tuning is a test whose runs of each kind go in phases, one after another.
#pragma once

typedef enum {
    TUNING_PASSES,  // times the alternatives to the decisions of the passes
    TUNING_KERNELS, // times those of each executable, under the best of the first
    TUNING_VERDICT, // times the whole model with all that won, and stores the winners
} TuningPhase;

enum { TUNING_PHASES = TUNING_VERDICT + 1 };
