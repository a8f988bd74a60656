// The coordinators that share a home, in any processes: they wake each other, and can tell when one
// has died. Both go through one small file, which each maps, and locks one byte of.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    BELL_JOBS,    // a job may be waiting
    BELL_BUILDS,  // a build has ended
    BELL_RUNS,    // a test's run may be waiting
    BELL_RESULTS, // a run has ended, or a runner has come
    BELL_NONE,
} Bell;

typedef struct {
    int64_t self; // positive, and new at each start
    int descriptor;
    atomic_uint *bells; // NULL until it has joined
} Peers;

Status peers_join(Peers *peers, const char *folder, Error *error);
// Whether any coordinator has ever joined in the folder.
bool peers_have_met(const char *folder);
void peers_leave(Peers *peers);
bool peers_alive(const Peers *peers, int64_t peer);

// To miss nothing: count all rings, then those of each bell, then wait for any to ring.
unsigned peers_all_rings(const Peers *peers);
unsigned peers_rings(const Peers *peers, Bell bell);
void peers_wait(const Peers *peers, unsigned all_rings);
// Ring after the commit.
void peers_ring(const Peers *peers, Bell bell);
