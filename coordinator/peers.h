// The coordinators that share a home, in any processes: they wake each other, and can tell when one
// has died. Both go through one small file, which each maps, and locks one byte of.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    EVENT_JOBS,    // a job may be waiting
    EVENT_BUILDS,  // a build has ended
    EVENT_RUNS,    // a test's run may be waiting
    EVENT_RESULTS, // a run has ended, or a runner has come
    EVENT_TAGS,    // the devices of some tag have something to hear; EVENT_BUILDS comes with it
    EVENT_NONE,
} Event;

typedef struct {
    int64_t self; // positive, and new at each start
    int descriptor;
    atomic_uint *counters; // NULL until it has joined
} Peers;

Status peers_join(Peers *peers, const char *folder, Error *error);
// Whether any coordinator has ever joined in the folder.
bool peers_have_met(const char *folder);
void peers_leave(Peers *peers);
bool peers_alive(const Peers *peers, int64_t peer);

// To miss nothing: count all events, then those of each kind, then wait for the next.
unsigned peers_count_all(const Peers *peers);
unsigned peers_count(const Peers *peers, Event event);
void peers_wait(const Peers *peers, unsigned all_events);
// Notify after the commit.
void peers_notify(const Peers *peers, Event event);
