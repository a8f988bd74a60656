// Tasks that wait without a thread: for their queue to be woken, for a deadline, or for a peer to
// hang up. One thread watches the clock and the sockets for all of them.
#pragma once

#include "base/error.h"
#include "http/pool.h"

typedef struct Parking Parking;
typedef struct Parked Parked;

// Start it as {0}. It belongs to one Parking, and only that looks inside.
typedef struct {
    Parked *first, *last;
    unsigned wakes;
} ParkingQueue;

struct Parked {
    Task task;
    Pool *pool; // that gets the task when the wait ends
    ParkingQueue *queue;
    unsigned wakes;  // that the queue had had before the task last looked
    double deadline; // on the stopwatch
    int socket;
    // The rest is the Parking's.
    Parked *before, *after;
    int place;
};

// Sets `created`, even if it fails.
Status parking_create(Parking **created, Error *error);
// Ends every wait, and refuses all later ones.
void parking_close(Parking *parking);
void parking_destroy(Parking *parking);

// To miss nothing: count the wakes, then look, then park.
unsigned parking_count_wakes(Parking *parking, const ParkingQueue *queue);
// False, and the task will not run, if the parking has closed or has no memory.
bool parking_add(Parking *parking, Parked *parked);
// Ends the `most` oldest waits of the queue.
void parking_wake(Parking *parking, ParkingQueue *queue, int most);
// How many wait, in all queues.
int parking_count(Parking *parking);
