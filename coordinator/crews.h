// The workers that are connected, as one crew for each compiler. Times are the stopwatch's.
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
} Crew;

enum { MAX_CREWS = 32 };

typedef struct {
    pthread_mutex_t mutex;
    double silence_seconds; // after which a crew with no idle worker has gone
    Crew items[MAX_CREWS];
} Crews;

void crews_init(Crews *crews, double silence_seconds);
// Notes a sign of life.
void crews_see(Crews *crews, const Digest *compiler, double now);
// Counts a worker as idle until crews_end_idle. NULL if there are too many compilers.
Crew *crews_begin_idle(Crews *crews, const Digest *compiler, double now);
void crews_end_idle(Crews *crews, Crew *crew);

bool crews_alive(Crews *crews, const Digest *compiler, double now);
// The compiler of the live crew that came last, which is the newer one during an upgrade.
bool crews_newest(Crews *crews, double now, Digest *compiler);
int crews_count_idle(Crews *crews);
