// Devices' heartbeats: when each watcher last polled, and its request counts and latency. They are
// buffered in memory and written together, so that a large fleet costs a few pages every few
// seconds.
#pragma once

#include <pthread.h>

#include "artifacts/database.h"

// A latency counts once it is that of this many requests.
enum { FEWEST_TIMED_REQUESTS = 20 };

typedef struct {
    int64_t follow;
    double heard, due;
    bool has_ended; // the poll that began at `heard` has ended, so only `due` is new
    int64_t build;
    int64_t requests; // -1 if the device does not count them
    int64_t failures;
    double latency_ms;
} Heartbeat;

typedef struct {
    pthread_mutex_t mutex;
    Buffer waiting;
    int writers; // that have taken some, and not yet committed them
} Heartbeats;

#define HEARTBEATS_INITIALIZER {PTHREAD_MUTEX_INITIALIZER}

void heartbeats_add(Heartbeats *heartbeats, const Heartbeat *heartbeat);
// It is a transaction, after which all that were added before can be read. If it fails, those that
// waited are lost.
Status heartbeats_write(Heartbeats *heartbeats, Database *index, Error *error);
