// The life of a server and of its exchanges, on libmicrohttpd.
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/integer.h"
#include "http/exchange.h"

enum {
    CONNECTION_LIMIT = 1 << 16,
    OTHER_FILES = 512, // descriptors that connections leave to the rest of the process
    CONNECTION_BUFFER_BYTES = 32 << 10,
    STALL_SECONDS = 20,
    // A refused body up to this size is read and dropped, so that the client gets to hear why.
    // libcurl asks before it sends a larger one.
    DRAIN_BYTES = 1 << 20,
};

void *http_state(HttpExchange *exchange) {
    return exchange->state;
}

const char *http_method(const HttpExchange *exchange) {
    return exchange->method;
}

const char *http_path(const HttpExchange *exchange) {
    return exchange->path;
}

const char *http_header(const HttpExchange *exchange, const char *name) {
    return microhttpd.lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

const char *http_query(const HttpExchange *exchange, const char *key) {
    return microhttpd.lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, key);
}

const char *http_bearer_token(const HttpExchange *exchange) {
    static const char SCHEME[] = "Bearer ";
    const char *header = http_header(exchange, MHD_HTTP_HEADER_AUTHORIZATION);
    return header && strncasecmp(header, SCHEME, strlen(SCHEME)) == 0 ? header + strlen(SCHEME)
                                                                      : NULL;
}

void http_park(HttpExchange *exchange, ParkingQueue *queue, unsigned wakes, double deadline) {
    exchange->wait.queue = queue;
    exchange->wait.wakes = wakes;
    exchange->wait.deadline = deadline;
}

void http_lend(HttpExchange *exchange, void (*take)(HttpExchange *exchange)) {
    exchange->borrower = take;
}

void http_return(HttpExchange *exchange, bool is_instant) {
    if (is_instant) {
        exchange->wait.task.run(&exchange->wait.task);
    } else {
        pool_add(exchange->wait.pool, &exchange->wait.task);
    }
}

bool http_has_hung_up(const HttpExchange *exchange) {
    return poll(&(struct pollfd){exchange->wait.socket, POLLRDHUP}, 1, 0) > 0;
}

bool exchange_hand_over(HttpExchange *exchange, void (*run)(Task *task)) {
    HttpServer *server = exchange->server;
    pthread_mutex_lock(&server->mutex);
    bool serving = !server->stopping;
    server->suspended += serving;
    pthread_mutex_unlock(&server->mutex);
    if (serving) {
        microhttpd.suspend_connection(exchange->connection);
        exchange->wait.task.run = run;
        http_return(exchange, exchange->is_instant && !exchange->reply.code);
    }
    return serving;
}

void exchange_resume(HttpExchange *exchange) {
    HttpServer *server = exchange->server;
    microhttpd.resume_connection(exchange->connection);
    pthread_mutex_lock(&server->mutex);
    if (--server->suspended == 0) {
        pthread_cond_signal(&server->resumed);
    }
    pthread_mutex_unlock(&server->mutex);
}

static Status admit(HttpExchange *exchange, Error *error) {
    const HttpService *service = &exchange->server->service;
    TRY(service->admit(service->context, exchange, error));
    if (exchange->body.announced_bytes == INT64_MAX) {
        return FAIL(error, STATUS_TOO_LARGE,
                    "the request needs a Content-Length header: chunked bodies are not supported");
    }
    return body_make_room(exchange, error);
}

static Status handle(HttpExchange *exchange, Error *error) {
    const HttpService *service = &exchange->server->service;
    TRY(body_finish(exchange, error));
    return exchange->wait.queue ? STATUS_OK : service->handle(service->context, exchange, error);
}

static void call_service(Task *task) {
    HttpExchange *exchange = (HttpExchange *)task;
    HttpServer *server = exchange->server;
    exchange->wait.queue = NULL;
    exchange->borrower = NULL;
    Error error;
    Status status = (exchange->stage == STAGE_ADMITTING ? admit : handle)(exchange, &error);
    if (status == STATUS_OK && exchange->borrower) {
        exchange->borrower(exchange);
        return;
    }
    if (status == STATUS_OK && exchange->wait.queue) {
        if (parking_add(server->parking, &exchange->wait)) {
            return;
        }
        status = FAIL(&error, STATUS_UNREACHABLE, "the server is stopping");
    }
    if (status != STATUS_OK) {
        error.status = status;
        reply_release(exchange);
        server->service.explain(server->service.context, exchange, &error);
    }
    if (exchange->reply.code) {
        Buffer_release(&exchange->body.bytes);
        http_give_back(exchange);
    }
    exchange_resume(exchange);
}

static enum MHD_Result hand_to_service(HttpExchange *exchange) {
    return exchange_hand_over(exchange, call_service) ? MHD_YES : MHD_NO;
}

static enum MHD_Result begin_exchange(HttpServer *server, struct MHD_Connection *connection,
                                      const char *path, const char *method, void **state) {
    HttpExchange *exchange = *state = calloc(1, sizeof *exchange + server->service.state_bytes);
    if (!exchange) {
        return MHD_NO;
    }
    int socket =
        microhttpd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *exchange = (HttpExchange){{.socket = socket}, server,           connection, method, path,
                               .body.spool = -1,   .reply.spool = -1};
    const char *length = http_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH);
    int64_t bytes = length ? strtoll(length, NULL, 10) : 0;
    if (bytes < 0 || http_header(exchange, MHD_HTTP_HEADER_TRANSFER_ENCODING)) {
        bytes = INT64_MAX;
    }
    exchange->body.announced_bytes = bytes;
    const HttpService *service = &server->service;
    bool bulk = service->is_bulk(service->context, exchange);
    exchange->is_instant = service->is_instant && service->is_instant(service->context, exchange);
    exchange->wait.pool = bulk ? &server->bulk_work : &server->brief_work;
    exchange->stage = bytes > SMALL_BYTES ? STAGE_ADMITTING : STAGE_RECEIVING;
    return exchange->stage == STAGE_ADMITTING ? hand_to_service(exchange) : MHD_YES;
}

// libmicrohttpd calls this once for the headers, once for each part of the body, and once more. A
// call that suspends the connection is repeated when that is resumed.
static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *part,
                                  size_t *part_bytes, void **state) {
    (void)version;
    HttpExchange *exchange = *state;
    if (!exchange) {
        return begin_exchange(server, connection, path, method, state);
    }
    if (exchange->stage == STAGE_ADMITTING) {
        exchange->stage = STAGE_RECEIVING;
        return exchange->reply.code && exchange->body.announced_bytes > DRAIN_BYTES
                   ? reply_send(exchange)
                   : MHD_YES;
    }
    if (*part_bytes > 0) {
        body_receive(exchange, (Bytes){(const uint8_t *)part, *part_bytes});
        *part_bytes = 0;
        return MHD_YES;
    }
    if (exchange->reply.code) {
        return reply_send(exchange);
    }
    if (exchange->stage == STAGE_HANDLING) {
        return MHD_NO;
    }
    exchange->stage = STAGE_HANDLING;
    return hand_to_service(exchange);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode code) {
    (void)connection;
    (void)code;
    const HttpService *service = &((HttpServer *)context)->service;
    HttpExchange *exchange = *state;
    if (exchange) {
        service->release(service->context, exchange);
        Body_release(&exchange->body);
        reply_release(exchange);
        http_give_back(exchange);
        free(exchange);
    }
    *state = NULL;
}

Status http_server_create(const HttpService *service, HttpServer **created, Error *error) {
    HttpServer *server = *created = malloc(sizeof *server);
    if (!server) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    *server = (HttpServer){*service,
                           .brief_work = POOL_INITIALIZER,
                           .bulk_work = POOL_INITIALIZER,
                           .budget = BUDGET_INITIALIZER(service->budget_bytes),
                           .mutex = PTHREAD_MUTEX_INITIALIZER,
                           .resumed = PTHREAD_COND_INITIALIZER};
    TRY(parking_create(&server->parking, error));
    return microhttpd_load(error);
}

static intptr_t connection_limit(void) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    int64_t most = files.rlim_cur > INT32_MAX ? INT32_MAX : (int64_t)files.rlim_cur;
    return smaller(CONNECTION_LIMIT, larger(most / 2, most - OTHER_FILES));
}

Status http_server_open(HttpServer *server, const HttpEndpoint *endpoint, Error *error) {
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, server},
        {MHD_OPTION_LISTEN_SOCKET, endpoint->listening.socket},
        {MHD_OPTION_CONNECTION_LIMIT, connection_limit()},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BUFFER_BYTES},
        {MHD_OPTION_CONNECTION_TIMEOUT, STALL_SECONDS},
        {MHD_OPTION_THREAD_POOL_SIZE, endpoint->event_threads},
        {MHD_OPTION_END},
    };
    struct MHD_OptionItem secure[] = {
        {endpoint->certificate ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         (void *)endpoint->certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)endpoint->private_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    unsigned flags = MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME |
                     (endpoint->certificate ? MHD_USE_TLS : 0);
    struct MHD_Daemon *daemon =
        server->endpoint_count == ENDPOINT_LIMIT
            ? NULL
            : microhttpd.start_daemon(flags, 0, NULL, NULL, on_request, server, MHD_OPTION_ARRAY,
                                      options, MHD_OPTION_ARRAY, secure, MHD_OPTION_END);
    if (!daemon) {
        return FAIL(
            error, STATUS_FAILED, "cannot serve on %s%s", endpoint->listening.url,
            endpoint->certificate
                ? ": check that --certificate and --private-key are a matching pair of PEM files"
                : "");
    }
    server->daemons[server->endpoint_count++] = daemon;
    return STATUS_OK;
}

void http_server_destroy(HttpServer *server) {
    if (!server) {
        return;
    }
    pthread_mutex_lock(&server->mutex);
    server->stopping = true;
    pthread_mutex_unlock(&server->mutex);
    if (server->parking) {
        parking_close(server->parking);
    }
    // libmicrohttpd aborts if it is stopped with a connection suspended.
    pthread_mutex_lock(&server->mutex);
    while (server->suspended > 0) {
        pthread_cond_wait(&server->resumed, &server->mutex);
    }
    pthread_mutex_unlock(&server->mutex);
    for (int i = 0; i < server->endpoint_count; i++) {
        microhttpd.stop_daemon(server->daemons[i]);
    }
    pool_close(&server->brief_work);
    pool_close(&server->bulk_work);
    if (server->parking) {
        parking_destroy(server->parking);
    }
    free(server);
}

Parking *http_server_parking(HttpServer *server) {
    return server->parking;
}

int64_t http_server_sent_bytes(const HttpServer *server) {
    return server->sent_bytes;
}
