// The workers that are connected, as one group for each compiler. Times are the stopwatch's.
#pragma once

#include <pthread.h>

#include "base/digest.h"
#include "http/parking.h"

typedef struct {
    Digest compiler;
    double arrived; // when it last came to life
    double seen;
    int idle; // its workers that are waiting for a job
    ParkingQueue polls;
} WorkerGroup;

enum { MAX_WORKER_GROUPS = 32 };

typedef struct {
    pthread_mutex_t mutex;
    double silence_seconds; // after which a group with no idle worker has gone
    WorkerGroup items[MAX_WORKER_GROUPS];
} WorkerGroups;

void worker_groups_init(WorkerGroups *groups, double silence_seconds);
// Notes a sign of life.
void worker_groups_see(WorkerGroups *groups, const Digest *compiler, double now);
// Counts a worker as idle until worker_groups_end_idle. NULL if there are too many compilers.
WorkerGroup *worker_groups_begin_idle(WorkerGroups *groups, const Digest *compiler, double now);
void worker_groups_end_idle(WorkerGroups *groups, WorkerGroup *group);

bool worker_groups_alive(WorkerGroups *groups, const Digest *compiler, double now);
// The compiler of the live group that came last, which is the newer one during an upgrade.
bool worker_groups_newest(WorkerGroups *groups, double now, Digest *compiler);
int worker_groups_count_idle(WorkerGroups *groups);
