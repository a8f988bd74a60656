// How a caller cuts a long wait short, as a host program does at Ctrl-C.
#pragma once

#include "base/error.h"

// Whoever waits asks at least this often, and only on the thread that called it.
static const double INTERRUPTION_POLL_SECONDS = 0.05;

// {0} never interrupts.
typedef struct {
    bool (*asked)(void *context);
    void *context;
} Interruption;

static inline Status interruption_check(const Interruption *interruption, Error *error) {
    return interruption->asked && interruption->asked(interruption->context)
               ? FAIL(error, STATUS_FAILED, "interrupted")
               : STATUS_OK;
}
