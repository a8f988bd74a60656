// Collects what is wrong with a model, as messages that point into its text.
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *path;
    Bytes text;
    Buffer *messages;
    // STATUS_UNSUPPORTED lets work go on, to find more. Any other failure is the last.
    Status status;
    int count;
} Report;

// `at` points into the text. `origin`, unless it is NULL, is the place in the user's own program.
void report_add(Report *report, Status status, const char *at, const char *origin,
                const char *format, ...) __attribute__((format(printf, 5, 6)));
// Whether a failure ended the work.
bool report_stopped(const Report *report);
// Copies as many whole messages as fit into `error`, and returns the status.
Status report_finish(const Report *report, Error *error);
