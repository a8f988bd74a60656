#include "tester/result_checks.h"

#include <inttypes.h>
#include <math.h>

#include "base/tolerance.h"

static const HostTensor *item_at(TensorList list, int number) {
    return number < list.count ? list.items[number] : NULL;
}

// The baseline's result, if it has the same shape. Its element type may differ.
static const HostTensor *counterpart(const ResultChecks *checks, const HostTensor *result,
                                     int number) {
    const HostTensor *baseline = item_at(checks->baseline, number);
    if (!baseline ||
        element_part_count(baseline->type.element) != element_part_count(result->type.element)) {
        return NULL;
    }
    TensorType type = baseline->type;
    type.element = result->type.element;
    return tensor_type_equal(&type, &result->type) ? baseline : NULL;
}

static bool inputs_are_finite(const ResultChecks *checks) {
    bool finite = true;
    FOR_EACH (input, checks->inputs) {
        finite &= tolerance_is_finite(*input);
    }
    return finite;
}

// A baseline excuses nothing, since it may be broken too.
static Status check_finite(const ResultChecks *checks, const HostTensor *result, int number,
                           Error *error) {
    const HostTensor *baseline = counterpart(checks, result, number);
    NonFinite found = tolerance_count_non_finite(result, baseline);
    int64_t faults = found.nans + found.infinities;
    int64_t count = host_tensor_count(result);
    if (faults > 0 && baseline) {
        return FAIL(error, STATUS_FAILED,
                    "result[%d] is NaN or infinite where the baseline's is finite, in %" PRId64
                    " of %" PRId64 " elements; the first is element %" PRId64,
                    number, faults, count, found.first);
    }
    faults = tolerance_count_broken(result);
    if (faults > 0 && inputs_are_finite(checks)) {
        return FAIL(error, STATUS_FAILED,
                    "result[%d] is NaN or infinite in %" PRId64 " of %" PRId64
                    " elements, for finite inputs. If that is right, give it as --expected_output",
                    number, faults, count);
    }
    return STATUS_OK;
}

// Two kinds of hardware may round a quantised activation differently, and then every element
// differs. So a test that allows drift, and names no tolerance, allows as much between runners.
static Status check_agreement(const ResultChecks *checks, const HostTensor *result,
                              const HostTensor *agreed, Error *error) {
    Status status =
        tolerance_check(result, agreed, tolerance_for(agreed, checks->tolerance), error);
    if (status == STATUS_OK || checks->tolerance >= 0 ||
        !tensor_type_equal(&result->type, &agreed->type)) {
        return status;
    }
    double drift = tolerance_drift(result, agreed);
    if (checks->max_drift >= 0) {
        return drift <= checks->max_drift
                   ? STATUS_OK
                   : FAIL(error, STATUS_FAILED, "the drift between them is %.3g, and %g is allowed",
                          drift, checks->max_drift);
    }
    Error difference = *error;
    return FAIL(error, STATUS_FAILED,
                "%s. The drift between them is %.3g: for a quantised build, allow that with "
                "--baseline and --max-drift",
                difference.message, drift);
}

static Status check_values(const ResultChecks *checks, const HostTensor *result, int number,
                           Error *error) {
    const HostTensor *expected = item_at(checks->expected, number);
    if (expected) {
        Tolerance tolerance = tolerance_for(expected, checks->tolerance);
        return tolerance_check(result, expected, tolerance, error) == STATUS_OK
                   ? STATUS_OK
                   : error_prefix(error, "result[%d] differs from --expected_output", number);
    }
    TRY(check_finite(checks, result, number, error));
    const HostTensor *agreed = item_at(checks->agreed, number);
    return !agreed || check_agreement(checks, result, agreed, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "result[%d] differs from the result on the runner %s", number,
                              checks->agreed_runner);
}

static Status check_drift(const ResultChecks *checks, TensorList results, const double *drifts,
                          Error *error) {
    if (checks->max_drift < 0 || checks->baseline.count == 0) {
        return STATUS_OK;
    }
    if (checks->baseline.count != results.count) {
        return FAIL(error, STATUS_FAILED,
                    "--max-drift cannot compare %d results with the baseline's %d", results.count,
                    checks->baseline.count);
    }
    for (int i = 0; i < results.count; i++) {
        if (drifts[i] < 0) {
            return FAIL(
                error, STATUS_FAILED,
                "--max-drift cannot compare result[%d]: it is a %s, and the baseline's a %s", i,
                tensor_type_text(&results.items[i]->type).text,
                tensor_type_text(&checks->baseline.items[i]->type).text);
        }
        if (drifts[i] > checks->max_drift) {
            NonFinite lost =
                tolerance_count_non_finite(checks->baseline.items[i], results.items[i]);
            return FAIL(error, STATUS_FAILED,
                        "result[%d] has a drift of %.3g from the baseline's, and %g is allowed%s",
                        i, drifts[i], checks->max_drift,
                        lost.nans + lost.infinities > 0
                            ? ". The baseline's is NaN or infinite where this build's is finite"
                            : "");
        }
    }
    return STATUS_OK;
}

Status result_checks_apply(const ResultChecks *checks, TensorList results, double *drift,
                           Error *error) {
    SCOPED(Arena) arena = {0};
    double *drifts = NEW_ARRAY(&arena, double, results.count);
    *drift = -1;
    for (int i = 0; i < results.count; i++) {
        const HostTensor *baseline = counterpart(checks, results.items[i], i);
        drifts[i] = baseline ? tolerance_drift(results.items[i], baseline) : -1;
        *drift = fmax(*drift, drifts[i]);
    }
    for (int i = 0; i < results.count; i++) {
        TRY(check_values(checks, results.items[i], i, error));
    }
    return check_drift(checks, results, drifts, error);
}
