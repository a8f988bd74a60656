#include "base/tolerance.h"

#include <inttypes.h>
#include <math.h>

#include "base/value.h"

// The size of a float or complex element.
static double magnitude(const HostTensor *tensor, int64_t index) {
    ElementType part = element_part(tensor->type.element);
    if (part == tensor->type.element) {
        return fabs(element_to_double(part, host_tensor_part(tensor, index)));
    }
    return hypot(element_to_double(part, host_tensor_part(tensor, 2 * index)),
                 element_to_double(part, host_tensor_part(tensor, (2 * index) + 1)));
}

static double part_value(const HostTensor *tensor, int64_t index) {
    ElementType part = element_part(tensor->type.element);
    uint64_t bits = host_tensor_part(tensor, index);
    if (element_is_float(part)) {
        return element_to_double(part, bits);
    }
    int unused_bits = 64 - (8 * element_info(part)->bytes);
    return element_is_signed(part) ? (double)((int64_t)(bits << unused_bits) >> unused_bits)
                                   : (double)bits;
}

static const double LEAST_UNTYPICAL_SIZE = 1e9;
// Smaller floats may be rounding errors of a zero, so nothing is measured as a share of them.
static const double LEAST_SCALE = 1e-2;

// Sizes are counted by their binary exponents.
enum {
    SMALLEST_EXPONENT = -1022,
    BINADE_COUNT = 30 - SMALLEST_EXPONENT,
    // Masks are 64 or more, within a factor of 16 of each other, and 16 times all below them.
    LEAST_MASK_BINADE = 6 - SMALLEST_EXPONENT,
    MASK_BINADES = 4,
    GAP_BINADES = 4,
};

typedef struct {
    int64_t counts[BINADE_COUNT];
    double logarithms[BINADE_COUNT];
    bool has_zero;
} Binades;

// The highest binade below `end` that has elements, or -1.
static int binade_below(const Binades *binades, int end) {
    int binade = end - 1;
    while (binade >= 0 && binades->counts[binade] == 0) {
        binade--;
    }
    return binade;
}

// Where the binades of masks begin. A mask is one large value, or that plus what it hides, or the
// sum of a few masks. It may cover all elements but one, so no average or median is safe from it.
static int find_masks(const Binades *binades) {
    for (int end = BINADE_COUNT;;) {
        int top = binade_below(binades, end);
        int bottom = top;
        int next = binade_below(binades, bottom);
        while (next >= 0 && bottom - next <= GAP_BINADES) {
            bottom = next;
            next = binade_below(binades, bottom);
        }
        if (bottom < LEAST_MASK_BINADE || top - bottom >= MASK_BINADES ||
            (next < 0 && !binades->has_zero)) {
            return end;
        }
        end = bottom;
    }
}

static void count_binades(const HostTensor *tensor, Binades *binades) {
    bool has_floats = element_is_float(element_part(tensor->type.element));
    int64_t count = has_floats ? host_tensor_count(tensor) : 0;
    for (int64_t i = 0; i < count; i++) {
        double size = magnitude(tensor, i);
        binades->has_zero |= size == 0;
        if (isnormal(size) && size < LEAST_UNTYPICAL_SIZE) {
            int binade = ilogb(size) - SMALLEST_EXPONENT;
            binades->counts[binade]++;
            binades->logarithms[binade] += log(size);
        }
    }
}

// The geometric mean of the floats that are neither zeros nor masks, and at least LEAST_SCALE.
static double typical_size(const HostTensor *tensor) {
    Binades binades = {0};
    count_binades(tensor, &binades);
    double logarithms = 0;
    int64_t used = 0;
    for (int binade = find_masks(&binades) - 1; binade >= 0; binade--) {
        logarithms += binades.logarithms[binade];
        used += binades.counts[binade];
    }
    return fmax(used ? exp(logarithms / (double)used) : 0, LEAST_SCALE);
}

// Elements of this size or more are masks.
static double least_mask_size(const HostTensor *tensor) {
    Binades binades = {0};
    count_binades(tensor, &binades);
    return fmin(ldexp(1, find_masks(&binades) + SMALLEST_EXPONENT), LEAST_UNTYPICAL_SIZE);
}

Tolerance tolerance_for(const HostTensor *expected, double relative) {
    static const double RELATIVE[ELEMENT_TYPE_COUNT] = {
        [ELEMENT_BF16] = 2e-2, [ELEMENT_F16] = 4e-3, [ELEMENT_F32] = 1e-4, [ELEMENT_F64] = 1e-9};
    relative = relative < 0 ? RELATIVE[element_part(expected->type.element)] : relative;
    // A sum that cancels is only as exact as its terms, so small elements are judged by the
    // typical one.
    return (Tolerance){relative, relative * typical_size(expected)};
}

double tolerance_drift(const HostTensor *got, const HostTensor *baseline) {
    double least_mask = least_mask_size(baseline);
    double squared_error = 0;
    double squared_norm = 0;
    double worst_mask = 0;
    int64_t parts = host_tensor_count(got) * element_part_count(got->type.element);
    for (int64_t i = 0; i < parts; i++) {
        double a = part_value(got, i);
        double b = part_value(baseline, i);
        double distance = isfinite(a) ? fabs(a - b) : INFINITY;
        if (fabs(b) < least_mask) {
            squared_error += distance * distance;
            squared_norm += b * b;
        } else if (a != b && !(isnan(a) && isnan(b))) {
            worst_mask = fmax(worst_mask, isfinite(b) ? distance / fabs(b) : 1);
        }
    }
    bool has_floats = element_is_float(element_part(baseline->type.element));
    double scale = fmax(sqrt(squared_norm), has_floats ? LEAST_SCALE : 1);
    return fmax(sqrt(squared_error) / scale, worst_mask);
}

NonFinite tolerance_count_non_finite(const HostTensor *tensor, const HostTensor *unless) {
    NonFinite found = {0};
    int64_t parts = element_part_count(tensor->type.element);
    bool has_floats = element_is_float(element_part(tensor->type.element));
    int64_t count = has_floats ? host_tensor_count(tensor) : 0;
    for (int64_t i = 0; i < count; i++) {
        bool has_nan = false;
        bool has_fault = false;
        for (int64_t part = i * parts; part < (i + 1) * parts; part++) {
            double value = part_value(tensor, part);
            has_nan |= isnan(value);
            has_fault |= !isfinite(value) && (!unless || isfinite(part_value(unless, part)));
        }
        if (has_fault) {
            found.first = found.nans + found.infinities == 0 ? i : found.first;
            found.nans += has_nan;
            found.infinities += !has_nan;
        }
    }
    return found;
}

bool tolerance_is_finite(const HostTensor *tensor) {
    NonFinite found = tolerance_count_non_finite(tensor, NULL);
    return found.nans + found.infinities == 0;
}

int64_t tolerance_count_broken(const HostTensor *result) {
    NonFinite found = tolerance_count_non_finite(result, NULL);
    int64_t faults = found.nans + found.infinities;
    return found.nans > 0 || faults == host_tensor_count(result) ? faults : 0;
}

static bool elements_agree(const HostTensor *got, const HostTensor *expected, int64_t index,
                           Tolerance tolerance) {
    ElementType part = element_part(got->type.element);
    if (!element_is_float(part)) {
        return host_tensor_part(got, index) == host_tensor_part(expected, index);
    }
    double size = magnitude(expected, index);
    double allowed = tolerance.absolute + (isfinite(size) ? tolerance.relative * size : 0);
    int64_t parts = element_part_count(got->type.element);
    for (int64_t i = index * parts; i < (index + 1) * parts; i++) {
        double a = element_to_double(part, host_tensor_part(got, i));
        double b = element_to_double(part, host_tensor_part(expected, i));
        if (!(a == b || fabs(a - b) <= allowed || (isnan(a) && isnan(b)))) {
            return false;
        }
    }
    return true;
}

Status tolerance_check(const HostTensor *got, const HostTensor *expected, Tolerance tolerance,
                       Error *error) {
    if (!tensor_type_equal(&got->type, &expected->type)) {
        return FAIL(error, STATUS_FAILED, "it is %s, but %s was expected",
                    tensor_type_text(&got->type).text, tensor_type_text(&expected->type).text);
    }
    int64_t count = host_tensor_count(got);
    int64_t differences = 0;
    int64_t first = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!elements_agree(got, expected, i, tolerance) && differences++ == 0) {
            first = i;
        }
    }
    if (differences == 0) {
        return STATUS_OK;
    }
    SCOPED(Buffer) pair = {0};
    value_print_element(got, first, &pair);
    buffer_format(&pair, ", but ");
    value_print_element(expected, first, &pair);
    return FAIL(error, STATUS_FAILED,
                "%" PRId64 " of %" PRId64 " elements differ; element %" PRId64
                " is %s was expected",
                differences, count, first, buffer_text(&pair));
}
