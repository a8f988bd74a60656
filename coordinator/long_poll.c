#include "coordinator/long_poll.h"

#include <math.h>
#include <microhttpd.h>
#include <poll.h>

// No bell rings when a client hangs up or a lease runs out.
static const double LONGEST_PAUSE_SECONDS = 0.5;

LongPoll long_poll_begin(const Request *request, Bell bell, double seconds) {
    return (LongPoll){request, bell,
                      stopwatch_seconds() + fmax(0, fmin(seconds, LONGEST_WAIT_SECONDS))};
}

Status long_poll_read(const Request *request, Bell bell, int64_t *number, LongPoll *poll,
                      Error *error) {
    double seconds = 0;
    TRY(request_number(request, number, error));
    TRY(request_query_number(request, "wait", 0, LONGEST_WAIT_SECONDS, &seconds, error));
    *poll = long_poll_begin(request, bell, seconds);
    return STATUS_OK;
}

static bool has_hung_up(const Request *request) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info && poll(&(struct pollfd){info->connect_fd, POLLRDHUP}, 1, 0) > 0;
}

bool long_poll_next(LongPoll *poll) {
    const Coordinator *coordinator = poll->request->coordinator;
    if (poll->last) {
        return false;
    }
    if (poll->looks++ > 0) {
        double left = fmax(0, poll->deadline - stopwatch_seconds());
        peers_wait(&coordinator->peers, poll->bell, poll->rings, fmin(left, LONGEST_PAUSE_SECONDS));
    }
    poll->rings = peers_rings(&coordinator->peers, poll->bell);
    poll->abandoned = has_hung_up(poll->request);
    poll->last = poll->abandoned || coordinator->stopping || stopwatch_seconds() >= poll->deadline;
    return true;
}
