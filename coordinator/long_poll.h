// A request that waits for something to happen. It holds no thread and no database meanwhile: its
// handler is called again, from the top, for each "look": one check of whether it has happened.
//
//     long_poll_look(request, EVENT_BUILDS, seconds);
//     ...
//     return found ? STATUS_OK : long_poll_wait(request);
//
// The token is checked anew for each look. Only the body and `request->poll` last from one to the
// next.
#pragma once

#include "coordinator/request.h"

enum { LONGEST_WAIT_SECONDS = 30 };

// Call it before the look. `seconds` counts from the first, and is held between 0 and
// LONGEST_WAIT_SECONDS.
void long_poll_look(Request *request, Event event, double seconds);
// The same, for a path that holds a number, and may have ?wait=SECONDS.
Status long_poll_read(Request *request, Event event, int64_t *number, Error *error);
// The same, for one of a group's idle workers. An event wakes only one of them, which wakes the
// next unless it finds nothing.
void long_poll_look_for_job(Request *request, WorkerGroup *group, double seconds);
// Unless this look was the last, the reply is dropped, and the handler will be called again.
Status long_poll_wait(Request *request);
// When the request has its reply, or has failed.
void long_poll_end(Request *request);

// A thread that wakes the coordinator's polls at each event, of any process.
void *long_poll_relay(void *context);
