#include "http/parking.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/stopwatch.h"

// Deadlines that lie closer than this are met together.
static const double GRAIN_SECONDS = 0.02;

// Each deadline is also here, so that finding those that have passed reads one array.
typedef struct {
    double deadline;
    Parked *parked;
} Place;

struct Parking {
    int hang_ups; // an epoll of the sockets
    int alarm;    // a timerfd
    pthread_t watcher;
    bool watching;
    pthread_mutex_t mutex; // guards the rest, and the queues
    bool closed;
    double alarm_at;
    Place *places;
    int count, capacity;
};

// A wait that has ended goes on this list, and to the pool only once the mutex is released.
typedef struct {
    Task *first, *last;
} Ended;

static void end_wait(Parking *parking, Parked *parked, Ended *ended) {
    ParkingQueue *queue = parked->queue;
    *(parked->before ? &parked->before->after : &queue->first) = parked->after;
    *(parked->after ? &parked->after->before : &queue->last) = parked->before;
    Place moved = parking->places[--parking->count];
    parking->places[parked->place] = moved;
    moved.parked->place = parked->place;
    epoll_ctl(parking->hang_ups, EPOLL_CTL_DEL, parked->socket, NULL);
    parked->task.next = NULL;
    *(ended->first ? &ended->last->next : &ended->first) = &parked->task;
    ended->last = &parked->task;
}

static void unlock_and_run(Parking *parking, Ended ended) {
    pthread_mutex_unlock(&parking->mutex);
    while (ended.first) {
        Task *task = ended.first;
        ended.first = task->next;
        pool_add(((Parked *)task)->pool, task);
    }
}

static void set_alarm(Parking *parking, double at) {
    parking->alarm_at = at;
    struct itimerspec time = {.it_value = timespec_of_seconds(isinf(at) ? 0 : at)};
    timerfd_settime(parking->alarm, TFD_TIMER_ABSTIME, &time, NULL);
}

static void end_overdue(Parking *parking, Ended *ended) {
    double now = stopwatch_seconds();
    double next = INFINITY;
    for (int i = parking->count; i-- > 0;) {
        if (parking->places[i].deadline <= now) {
            end_wait(parking, parking->places[i].parked, ended);
        } else {
            next = fmin(next, parking->places[i].deadline);
        }
    }
    set_alarm(parking, fmax(next, now + GRAIN_SECONDS));
}

static void *watch(void *context) {
    Parking *parking = context;
    for (bool closed = false; !closed;) {
        struct pollfd reasons[] = {{parking->alarm, POLLIN}, {parking->hang_ups, POLLIN}};
        poll(reasons, COUNT_OF(reasons), -1);
        pthread_mutex_lock(&parking->mutex);
        // Under the mutex, so that no event is of a wait that has ended meanwhile.
        struct epoll_event events[64];
        int count = epoll_wait(parking->hang_ups, events, COUNT_OF(events), 0);
        Ended ended = {0};
        for (int i = 0; i < count; i++) {
            end_wait(parking, events[i].data.ptr, &ended);
        }
        if (reasons[0].revents) {
            end_overdue(parking, &ended);
        }
        closed = parking->closed;
        unlock_and_run(parking, ended);
    }
    return NULL;
}

Status parking_create(Parking **created, Error *error) {
    Parking *parking = *created = malloc(sizeof *parking);
    if (!parking) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    *parking = (Parking){epoll_create1(EPOLL_CLOEXEC), timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                         .mutex = PTHREAD_MUTEX_INITIALIZER, .alarm_at = INFINITY};
    if (parking->hang_ups >= 0 && parking->alarm >= 0) {
        errno = pthread_create(&parking->watcher, NULL, watch, parking);
        parking->watching = errno == 0;
    }
    return parking->watching ? STATUS_OK : error_from_errno(error, "cannot start a server");
}

void parking_close(Parking *parking) {
    pthread_mutex_lock(&parking->mutex);
    parking->closed = true;
    Ended ended = {0};
    while (parking->count > 0) {
        end_wait(parking, parking->places[0].parked, &ended);
    }
    set_alarm(parking, stopwatch_seconds());
    unlock_and_run(parking, ended);
    if (parking->watching) {
        pthread_join(parking->watcher, NULL);
    }
}

void parking_destroy(Parking *parking) {
    close(parking->hang_ups);
    close(parking->alarm);
    free(parking->places);
    free(parking);
}

unsigned parking_count_wakes(Parking *parking, const ParkingQueue *queue) {
    pthread_mutex_lock(&parking->mutex);
    unsigned wakes = queue->wakes;
    pthread_mutex_unlock(&parking->mutex);
    return wakes;
}

static bool make_room(Parking *parking) {
    if (parking->count == parking->capacity) {
        int capacity = (2 * parking->capacity) + 16;
        Place *places = realloc(parking->places, (size_t)capacity * sizeof(Place));
        if (!places) {
            return false;
        }
        parking->places = places;
        parking->capacity = capacity;
    }
    return true;
}

bool parking_add(Parking *parking, Parked *parked) {
    pthread_mutex_lock(&parking->mutex);
    ParkingQueue *queue = parked->queue;
    Ended ended = {0};
    bool added = !parking->closed && make_room(parking);
    if (added) {
        parked->before = queue->last;
        parked->after = NULL;
        *(queue->last ? &queue->last->after : &queue->first) = parked;
        queue->last = parked;
        parked->place = parking->count++;
        parking->places[parked->place] = (Place){parked->deadline, parked};
        // If this fails, a hang-up is only noticed at the deadline.
        epoll_ctl(parking->hang_ups, EPOLL_CTL_ADD, parked->socket,
                  &(struct epoll_event){EPOLLRDHUP, {.ptr = parked}});
        if (queue->wakes != parked->wakes) {
            end_wait(parking, parked, &ended);
        } else if (parked->deadline < parking->alarm_at - GRAIN_SECONDS) {
            set_alarm(parking, parked->deadline);
        }
    }
    unlock_and_run(parking, ended);
    return added;
}

void parking_wake(Parking *parking, ParkingQueue *queue, int most) {
    pthread_mutex_lock(&parking->mutex);
    queue->wakes++;
    Ended ended = {0};
    for (int woken = 0; woken < most && queue->first; woken++) {
        end_wait(parking, queue->first, &ended);
    }
    unlock_and_run(parking, ended);
}

int parking_count(Parking *parking) {
    pthread_mutex_lock(&parking->mutex);
    int count = parking->count;
    pthread_mutex_unlock(&parking->mutex);
    return count;
}
