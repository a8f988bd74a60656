// The bodies of requests, and the memory that requests take. A large body has its room in the
// budget before it is read. One that comes slowly gives the room back, and collects in a file.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/stopwatch.h"
#include "http/exchange.h"

static const double BUSY_SECONDS = 10;
static const double SLOW_SECONDS = 1;

static Status busy(Error *error) {
    return FAIL(error, STATUS_UNREACHABLE, "the server is busy: try again");
}

Status http_reserve(HttpExchange *exchange, int64_t bytes, Error *error) {
    return budget_reserve(&exchange->server->budget, bytes, stopwatch_seconds() + BUSY_SECONDS,
                          &exchange->reserved_bytes)
               ? STATUS_OK
               : busy(error);
}

void http_give_back(HttpExchange *exchange) {
    HttpServer *server = exchange->server;
    if (budget_give_back(&server->budget, &exchange->reserved_bytes)) {
        parking_wake(server->parking, &server->short_of_memory, INT_MAX);
    }
}

// Returns errno, or 0.
static int write_all(int descriptor, Bytes bytes) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t wrote = write(descriptor, bytes.data + done, bytes.size - done);
        if (wrote < 0) {
            return errno;
        }
        done += (size_t)wrote;
    }
    return 0;
}

int exchange_spool(const HttpExchange *exchange, Bytes bytes) {
    int spool = open(exchange->server->service.spool_folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (spool >= 0 && write_all(spool, bytes) != 0) {
        close(spool);
        return -1;
    }
    return spool;
}

Status body_make_room(HttpExchange *exchange, Error *error) {
    HttpServer *server = exchange->server;
    Body *body = &exchange->body;
    double now = stopwatch_seconds();
    unsigned wakes = parking_count_wakes(server->parking, &server->short_of_memory);
    if (budget_reserve(&server->budget, body->announced_bytes, now, &exchange->reserved_bytes)) {
        exchange->busy_until = 0;
        body->admitted = now;
        buffer_extend(&body->bytes, (size_t)body->announced_bytes);
        buffer_clear(&body->bytes);
        return STATUS_OK;
    }
    exchange->busy_until = exchange->busy_until > 0 ? exchange->busy_until : now + BUSY_SECONDS;
    if (now >= exchange->busy_until || http_has_hung_up(exchange)) {
        return busy(error);
    }
    http_park(exchange, &server->short_of_memory, wakes, exchange->busy_until);
    return STATUS_OK;
}

void body_receive(HttpExchange *exchange, Bytes part) {
    Body *body = &exchange->body;
    body->received_bytes += (int64_t)part.size;
    if (exchange->reply.code) {
        return;
    }
    double now = stopwatch_seconds();
    if (exchange->reserved_bytes > 0 && now - body->admitted > SLOW_SECONDS) {
        // If that fails, the body stays in memory, and it is tried again later.
        body->spool = exchange_spool(exchange, buffer_bytes(&body->bytes));
        body->admitted = now;
        if (body->spool >= 0) {
            Buffer_release(&body->bytes);
            http_give_back(exchange);
        }
    }
    if (body->spool < 0) {
        buffer_append(&body->bytes, part.data, part.size);
    } else if (!body->spool_errno) {
        body->spool_errno = write_all(body->spool, part);
    }
}

static Status read_spool(HttpExchange *exchange, Error *error) {
    Body *body = &exchange->body;
    uint8_t *bytes = buffer_extend(&body->bytes, (size_t)body->received_bytes);
    errno = body->spool_errno;
    for (int64_t done = 0; bytes && done < body->received_bytes;) {
        ssize_t got = body->spool_errno ? -1
                                        : pread(body->spool, bytes + done,
                                                (size_t)(body->received_bytes - done), done);
        if (got <= 0) {
            return error_from_errno(error, "cannot buffer a request's body in %s",
                                    exchange->server->service.spool_folder);
        }
        done += got;
    }
    close(body->spool);
    body->spool = -1;
    return STATUS_OK;
}

Status body_finish(HttpExchange *exchange, Error *error) {
    if (exchange->body.spool >= 0) {
        TRY(body_make_room(exchange, error));
        TRY(exchange->wait.queue ? STATUS_OK : read_spool(exchange, error));
    }
    return buffer_status(&exchange->body.bytes, error);
}

void Body_release(Body *body) {
    Buffer_release(&body->bytes);
    if (body->spool >= 0) {
        close(body->spool);
    }
}

int64_t http_body_bytes(const HttpExchange *exchange) {
    return exchange->body.announced_bytes;
}

Buffer *http_body(HttpExchange *exchange) {
    return &exchange->body.bytes;
}
