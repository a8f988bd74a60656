// What the coordinator's threads share.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "artifacts/manifest.h"
#include "base/stopwatch.h"
#include "coordinator/coordinator.h"
#include "coordinator/heartbeats.h"
#include "coordinator/keyring.h"
#include "coordinator/peers.h"
#include "coordinator/worker_groups.h"

// Totals since the start, for /metrics.
typedef enum {
    COUNTER_REQUESTS,
    COUNTER_REFUSED,
    COUNTER_FAULTS,
    COUNTER_RECEIVED_BYTES,
    COUNTER_JOBS_DONE,
    COUNTER_JOBS_FAILED,
    COUNTER_LEASES_LOST,
    COUNTER_DAMAGED_BLOBS,
} Counter;

enum { COUNTER_COUNT = COUNTER_DAMAGED_BLOBS + 1 };

typedef struct Server Server;

struct Coordinator {
    CoordinatorOptions options;
    Peers peers;
    WorkerGroups workers;
    Heartbeats heartbeats;
    int64_t owner;  // of the builds that it works on: its peers.self if it is embedded, or else 0
    double started; // on the stopwatch
    DigestText private_token;
    Server *server;
    atomic_bool stopping;
    atomic_bool had_builds;
    atomic_bool store_failing; // housekeeping could not do its last round
    atomic_int queries;        // users' own, that are running
    atomic_llong counters[COUNTER_COUNT];

    Keyring keyring;
    pthread_mutex_t mutex; // of `stop_requested`
    pthread_t housekeeper;
    bool housekeeping;
    pthread_cond_t stop_requested;
};

// That of the key that `index` names. A farm that has none yet gets one.
Status coordinator_signer(Coordinator *coordinator, Database *index, const Signer **signer,
                          Error *error);
// The compiler of a new build. With no worker about, it is the last one's: what that compiled can
// be published at once, and housekeeping starts the build again if another compiler turns up first.
Digest coordinator_choose_compiler(Coordinator *coordinator, Database *index);
// Wakes the workers and, if there are none yet, has them started.
void coordinator_announce_work(Coordinator *coordinator);
// Writes {"time": ..., "event": event} and the fields, which it takes over.
void coordinator_log(Coordinator *coordinator, const char *event, json_t *fields);
