// Whether a result is close enough to the expected one.
#pragma once

#include "base/host_tensor.h"

// Two floats agree if they differ by at most `absolute` plus `relative` times the expected one, or
// are both NaN. All other elements must be equal.
typedef struct {
    double relative;
    double absolute;
} Tolerance;

// `absolute` follows from `relative` and the typical size of the expected elements, which leaves
// out masks such as -1e4. A negative `relative` stands for what suits their type.
Tolerance tolerance_for(const HostTensor *expected, double relative);
// STATUS_FAILED, with the count of differences and the first one, unless all elements agree.
Status tolerance_check(const HostTensor *got, const HostTensor *expected, Tolerance tolerance,
                       Error *error);

// In these two, the tensors have one shape, and both or neither are complex.

// The L2 norm of the difference, as a share of the baseline's norm. Masks would swamp that norm, so
// each is judged alone, by its relative error, and the largest of all these counts. It is at least
// 1 where only the baseline's element is NaN or infinite.
double tolerance_drift(const HostTensor *got, const HostTensor *baseline);

typedef struct {
    int64_t nans, infinities;
    int64_t first;
} NonFinite;

// It leaves out the elements that are not finite in `unless` either, which may be NULL.
NonFinite tolerance_count_non_finite(const HostTensor *tensor, const HostTensor *unless);

bool tolerance_is_finite(const HostTensor *tensor);
// How many elements are NaN or infinite; or 0 if they may be a mask's, which has no NaN and leaves
// some element finite.
int64_t tolerance_count_broken(const HostTensor *result);
