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

Tolerance tolerance_for(const HostTensor *expected, double relative) {
    static const double RELATIVE[ELEMENT_TYPE_COUNT] = {
        [ELEMENT_BF16] = 2e-2, [ELEMENT_F16] = 4e-3, [ELEMENT_F32] = 1e-4, [ELEMENT_F64] = 1e-9};
    ElementType part = element_part(expected->type.element);
    relative = relative < 0 ? RELATIVE[part] : relative;
    // A sum that cancels is only as exact as its terms, so small elements are judged by the
    // typical one. The geometric mean is not swayed by a few huge values, such as a mask's.
    double logarithms = 0;
    int64_t used = 0;
    int64_t count = element_is_float(part) ? host_tensor_count(expected) : 0;
    for (int64_t i = 0; i < count; i++) {
        double size = magnitude(expected, i);
        if (isnormal(size) && size < 1e9) {
            logarithms += log(size);
            used++;
        }
    }
    double typical = used ? exp(logarithms / (double)used) : 0;
    return (Tolerance){relative, relative * fmax(typical, 1e-2)};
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
        return FAIL(error, STATUS_FAILED, "it is a %s, and a %s was expected",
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
    buffer_format(&pair, ", and ");
    value_print_element(expected, first, &pair);
    return FAIL(error, STATUS_FAILED,
                "%" PRId64 " of %" PRId64 " elements differ; element %" PRId64
                " is %s was expected",
                differences, count, first, buffer_text(&pair));
}
