// The library's own names for the facts and failures of the code inside it.
#include <stdio.h>

#include "runner/library/state.h"

_Static_assert((int)CROFT_BOOL == ELEMENT_I1 && (int)CROFT_C128 == ELEMENT_C128 &&
                   (int)CROFT_MAX_RANK == MAX_RANK && (int)CROFT_DYNAMIC == DYNAMIC_SIZE,
               "the public types are cast to those inside");

const char *croft_version(void) {
    return CROFT_VERSION;
}

size_t croft_element_bytes(CroftElement element) {
    return (unsigned)element <= CROFT_C128 ? (size_t)element_info((ElementType)element)->bytes : 0;
}

static CroftStatus translate(Status status) {
    switch (status) {
    case STATUS_OK:
        return CROFT_OK;
    case STATUS_USAGE:
    case STATUS_INVALID:
    case STATUS_TOO_LARGE:
        return CROFT_INVALID;
    case STATUS_UNSUPPORTED:
    case STATUS_CONFLICT:
        return CROFT_UNSUPPORTED;
    case STATUS_NOT_FOUND:
        return CROFT_NOT_FOUND;
    case STATUS_UNAUTHORIZED:
    case STATUS_FORBIDDEN:
        return CROFT_DENIED;
    case STATUS_DAMAGED:
        return CROFT_DAMAGED;
    case STATUS_EXHAUSTED:
        return CROFT_EXHAUSTED;
    case STATUS_UNREACHABLE:
        return CROFT_UNREACHABLE;
    case STATUS_FAILED:
        break;
    }
    return CROFT_FAILED;
}

CroftStatus conclude(Status status, const Error *error, CroftError *told) {
    if (status != STATUS_OK && told) {
        told->status = translate(status);
        snprintf(told->message, sizeof told->message, "%.*s", (int)sizeof told->message - 1,
                 error->message);
    }
    return translate(status);
}
