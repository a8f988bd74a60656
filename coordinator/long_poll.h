// A request that waits for something to happen. It looks at the store once, and again each time
// that a bell rings, until it has its answer or its time is up:
//
//     for (LongPoll poll = long_poll_begin(request, BELL_BUILDS, 5); long_poll_next(&poll);) {
//
// It holds no database between looks.
#pragma once

#include "coordinator/request.h"

enum { LONGEST_WAIT_SECONDS = 30 };

typedef struct {
    const Request *request;
    Bell bell;
    double deadline; // on the stopwatch
    unsigned rings;
    int looks;      // with this one
    bool abandoned; // the client has hung up
    bool last;      // for that reason, for the time, or since the coordinator is stopping
} LongPoll;

// `seconds` is held between 0 and LONGEST_WAIT_SECONDS.
LongPoll long_poll_begin(const Request *request, Bell bell, double seconds);
// For a path that holds a number, and may have ?wait=SECONDS.
Status long_poll_read(const Request *request, Bell bell, int64_t *number, LongPoll *poll,
                      Error *error);
// Waits until it is time to look. False after the last look.
bool long_poll_next(LongPoll *poll);
