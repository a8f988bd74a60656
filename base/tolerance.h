// Whether a result is close enough to the expected one.
#pragma once

#include "base/host_tensor.h"

// Two floats agree if they differ by at most `absolute` plus `relative` times the expected one, or
// are both NaN. All other elements must be equal.
typedef struct {
    double relative;
    double absolute;
} Tolerance;

// `absolute` follows from `relative` and the typical size of the expected elements. A negative
// `relative` stands for what suits their type.
Tolerance tolerance_for(const HostTensor *expected, double relative);
// STATUS_FAILED, with the count of differences and the first one, unless all elements agree.
Status tolerance_check(const HostTensor *got, const HostTensor *expected, Tolerance tolerance,
                       Error *error);
