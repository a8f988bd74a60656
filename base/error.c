#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static const StatusInfo STATUSES[] = {
    [STATUS_OK] = {"ok", 200, 0, false},
    [STATUS_USAGE] = {"usage", 400, 2, false},
    [STATUS_INVALID] = {"invalid", 400, 1, false},
    [STATUS_UNSUPPORTED] = {"unsupported", 501, 1, false},
    [STATUS_NOT_FOUND] = {"not_found", 404, 1, false},
    [STATUS_CONFLICT] = {"conflict", 409, 1, false},
    [STATUS_UNAUTHORIZED] = {"unauthorized", 401, 1, false},
    [STATUS_FORBIDDEN] = {"forbidden", 403, 1, false},
    [STATUS_TOO_LARGE] = {"too_large", 413, 1, false},
    [STATUS_DAMAGED] = {"damaged", 422, 1, false},
    [STATUS_EXHAUSTED] = {"exhausted", 507, 1, false},
    [STATUS_UNREACHABLE] = {"unreachable", 503, 3, true},
    [STATUS_FAILED] = {"failed", 500, 1, false},
};

const StatusInfo *status_info(Status status) {
    return &STATUSES[status];
}

Status status_from_http(long http_code) {
    if (http_code == 502 || http_code == 504) {
        return STATUS_UNREACHABLE;
    }
    // From the end, so that 400 is STATUS_INVALID: a peer's refusal is not wrong usage.
    for (size_t status = COUNT_OF(STATUSES); status-- > 0;) {
        if (STATUSES[status].http_code == http_code) {
            return (Status)status;
        }
    }
    return STATUS_FAILED;
}

// Sets the message to the formatted text, followed by ": CAUSE" unless that is empty.
__attribute__((format(printf, 3, 0))) static void describe(Error *error, const char *cause,
                                                           const char *format, va_list arguments) {
    char text[ERROR_MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    size_t length = strlen(text);
    if (*cause) {
        snprintf(text + length, sizeof text - length, ": %s", cause);
    }
    // It may hold names from a model, and a library's caller will print it as it is.
    for (char *next = text; *next; next++) {
        if (*next != '\n' && *next != '\t') {
            text_replace_control(next, '?');
        }
    }
    memcpy(error->message, text, strlen(text) + 1);
    error->located = false;
}

void error_set(Error *error, Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(error, "", format, arguments);
    va_end(arguments);
    error->status = status;
}

Status error_from_errno(Error *error, const char *format, ...) {
    int code = errno;
    va_list arguments;
    va_start(arguments, format);
    describe(error, strerror(code), format, arguments);
    va_end(arguments);
    if (code == ENOENT) {
        error->status = STATUS_NOT_FOUND;
    } else if (code == ENOSPC || code == ENOMEM || code == EDQUOT) {
        error->status = STATUS_EXHAUSTED;
    } else {
        error->status = STATUS_FAILED;
    }
    return error->status;
}

Status error_unless_no_memory(Error *error) {
    return errno == ENOMEM ? FAIL(error, STATUS_EXHAUSTED, "out of memory") : error->status;
}

Status error_prefix(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(error, error->message, format, arguments);
    va_end(arguments);
    return error->status;
}
