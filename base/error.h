// How functions fail: they return a Status and describe the cause in the caller's Error.
#pragma once

#include <stdarg.h>
#include <stdbool.h>

typedef enum {
    STATUS_OK,
    STATUS_USAGE,       // the command line is wrong
    STATUS_INVALID,     // the input is wrong
    STATUS_UNSUPPORTED, // the input is valid, and croft cannot do it
    STATUS_NOT_FOUND,
    STATUS_CONFLICT,
    STATUS_UNAUTHORIZED, // no valid token
    STATUS_FORBIDDEN,    // a token without the scope
    STATUS_TOO_LARGE,
    STATUS_DAMAGED,     // stored or received bytes are not what their digest says
    STATUS_EXHAUSTED,   // out of memory or disk
    STATUS_UNREACHABLE, // the farm did not answer
    STATUS_FAILED,      // anything else
} Status;

typedef struct {
    const char *name;
    int http_code;
    int exit_status;
    bool retry;
} StatusInfo;

enum { ERROR_MESSAGE_BYTES = 4096 };

typedef struct {
    Status status;
    // The message begins with its own "FILE:LINE:COLUMN: error:", so it is printed as it is.
    bool located;
    char message[ERROR_MESSAGE_BYTES];
} Error;

const StatusInfo *status_info(Status status);
Status status_from_http(long http_code);

void error_set(Error *error, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Describes a failed system call: the formatted text, then what errno says. Never STATUS_OK.
Status error_from_errno(Error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// For a failure of another library, which may be blaming the input for its own lack of memory.
// Clear errno before calling that library. Returns the error's status, which it corrects.
Status error_unless_no_memory(Error *error);
// Puts "CONTEXT: " before the message, and returns the error's status.
Status error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Fills `error` and yields `status`: `return FAIL(error, STATUS_INVALID, "...")`.
#define FAIL(error, status, ...) (error_set((error), (status), __VA_ARGS__), (status))

#define TRY(call)                      \
    do {                               \
        Status try_status = (call);    \
        if (try_status != STATUS_OK) { \
            return try_status;         \
        }                              \
    } while (0)

// A variable that `Type_release(Type *)` cleans up at the end of its scope. Start it as {0}.
#define SCOPED(Type) __attribute__((cleanup(Type##_release))) Type

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
