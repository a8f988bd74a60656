// The checks that a runner makes of a build's results: expected values, other runners' results,
// NaNs, and drift from the baseline.
#pragma once

#include "tester/tensor_parts.h"

// Each list has an item for each result, or else none.
typedef struct {
    TensorList inputs;
    TensorList expected;
    TensorList agreed; // those of `agreed_runner`, where nothing is expected
    const char *agreed_runner;
    TensorList baseline;
    double tolerance; // negative for what suits each result
    double max_drift; // negative if any will do
} ResultChecks;

// STATUS_FAILED, with the first fault. Even then, `drift` is the largest distance of a result from
// the baseline's; it is negative if none could be compared.
Status result_checks_apply(const ResultChecks *checks, TensorList results, double *drift,
                           Error *error);
