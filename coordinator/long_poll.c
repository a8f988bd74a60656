#include "coordinator/long_poll.h"

#include <limits.h>
#include <math.h>

#include "coordinator/server.h"

// No event comes when a runner's time or a token's runs out, so each poll also looks now and then:
// less often when there are many.
static const double SHORTEST_PAUSE_SECONDS = 0.5;
static const double TIMED_LOOKS_PER_SECOND = 200;

static Parking *parking_of(const Coordinator *coordinator) {
    return http_server_parking(coordinator->server->http);
}

static void look(Request *request, ParkingQueue *queue, double seconds) {
    LongPoll *poll = &request->poll;
    double now = stopwatch_seconds();
    if (poll->looks++ == 0) {
        poll->began = request->now;
        poll->deadline = now + fmax(0, fmin(seconds, LONGEST_WAIT_SECONDS));
    }
    poll->queue = queue;
    poll->wakes = parking_count_wakes(parking_of(request->coordinator), queue);
    poll->abandoned = http_has_hung_up(request->exchange);
    poll->last = poll->abandoned || request->coordinator->stopping || now >= poll->deadline;
}

void long_poll_look(Request *request, Event event, double seconds) {
    look(request, &request->coordinator->server->polls[event], seconds);
}

Status long_poll_read(Request *request, Event event, int64_t *number, Error *error) {
    double seconds = 0;
    TRY(request_number(request, number, error));
    TRY(request_query_number(request, "wait", 0, LONGEST_WAIT_SECONDS, &seconds, error));
    long_poll_look(request, event, seconds);
    return STATUS_OK;
}

void long_poll_look_for_job(Request *request, WorkerGroup *group, double seconds) {
    request->poll.group = group;
    look(request, &group->polls, seconds);
}

Status long_poll_wait(Request *request) {
    LongPoll *poll = &request->poll;
    poll->found_nothing = true;
    if (!poll->last) {
        double pause =
            fmax(SHORTEST_PAUSE_SECONDS,
                 parking_count(parking_of(request->coordinator)) / TIMED_LOOKS_PER_SECOND);
        http_park(request->exchange, poll->queue, poll->wakes,
                  fmin(poll->deadline, stopwatch_seconds() + pause));
    }
    return STATUS_OK;
}

void long_poll_end(Request *request) {
    LongPoll *poll = &request->poll;
    if (poll->group) {
        if (!poll->found_nothing) {
            parking_wake(parking_of(request->coordinator), poll->queue, 1);
        }
        worker_groups_end_idle(&request->coordinator->workers, poll->group);
    }
    poll->group = NULL;
}

static void wake(Coordinator *coordinator, Event event) {
    parking_wake(parking_of(coordinator), &coordinator->server->polls[event], INT_MAX);
    for (int i = 0; event == EVENT_JOBS && i < MAX_WORKER_GROUPS; i++) {
        parking_wake(parking_of(coordinator), &coordinator->workers.items[i].polls, 1);
    }
}

void *long_poll_relay(void *context) {
    Coordinator *coordinator = context;
    const Peers *peers = &coordinator->peers;
    unsigned heard[EVENT_NONE] = {0};
    for (;;) {
        unsigned all = peers_count_all(peers);
        if (coordinator->stopping) {
            return NULL;
        }
        for (Event event = 0; event < EVENT_NONE; event++) {
            unsigned count = peers_count(peers, event);
            if (count != heard[event]) {
                heard[event] = count;
                wake(coordinator, event);
            }
        }
        peers_wait(peers, all);
    }
}
