#include "coordinator/server.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "artifacts/client.h"
#include "base/integer.h"
#include "base/random.h"
#include "coordinator/long_poll.h"

enum { BUDGET_BYTES = 96 << 20, EVENT_THREAD_LIMIT = 8 };

static Status identify(Request *request, Error *error) {
    const char *secret = http_bearer_token(request->exchange);
    if (!secret) {
        return FAIL(error, STATUS_UNAUTHORIZED, "the farm needs a token: set CROFT_TOKEN");
    }
    Coordinator *coordinator = request->coordinator;
    const char *own = coordinator->private_token.text;
    if (strlen(secret) == strlen(own) && CRYPTO_memcmp(secret, own, strlen(own)) == 0) {
        request->identity = (Identity){"local", coordinator->owner ? SCOPE_ADMIN : SCOPE_WORK};
        return STATUS_OK;
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(request->store->index, &index, error));
    return token_identify(index, secret, time_now(), &request->identity, error);
}

// Thousands of requests may wait for a thread, so none holds an arena meanwhile.
static bool is_bulk(void *context, HttpExchange *exchange) {
    (void)context;
    Request *request = http_state(exchange);
    SCOPED(Arena) arena = {0};
    Error ignored;
    return route_find(http_method(exchange), http_path(exchange), &arena, &request->route,
                      &(const char *){0}, &ignored) == STATUS_OK &&
           request->route->mode == ROUTE_BULK;
}

// Decides on the headers alone. It runs before each call of a handler, so a token that is revoked
// while its request uploads or waits gets no further.
static Status admit(void *context, HttpExchange *exchange, Error *error) {
    Request *request = http_state(exchange);
    request->coordinator = context;
    request->store = request->coordinator->options.store;
    request->exchange = exchange;
    TRY(route_find(http_method(exchange), http_path(exchange), &request->arena, &request->route,
                   &request->operand, error));
    const Route *route = request->route;
    if (route->mode != ROUTE_PUBLIC) {
        TRY(identify(request, error));
        if (!scope_allows(request->identity.scope, route->scope)) {
            return FAIL(error, STATUS_FORBIDDEN,
                        "this needs a token with the scope %s, and the token %s has the scope %s",
                        scope_name(route->scope), request->identity.name,
                        scope_name(request->identity.scope));
        }
        TRY(access_check_route(&request->identity, route, request->operand, request->store, error));
    }
    if (http_body_bytes(exchange) > route->body_limit_bytes) {
        return FAIL(error, STATUS_TOO_LARGE,
                    "%s takes a Content-Length of at most %" PRId64 " bytes", route->path,
                    route->body_limit_bytes);
    }
    const char *key = http_header(exchange, "Idempotency-Key");
    if (key) {
        TRY(text_check("the Idempotency-Key", key, NAME_LIMIT_BYTES, error));
        request->key = arena_format(&request->arena, "%s %s", request->identity.name, key);
    }
    return STATUS_OK;
}

static Status decode_body(Request *request, Error *error) {
    Buffer *body = http_body(request->exchange);
    request->body.wire = *body;
    *body = (Buffer){0};
    Bytes wire = buffer_bytes(&request->body.wire);
    request->coordinator->counters[COUNTER_RECEIVED_BYTES] += (int64_t)wire.size;
    // Jansson's values take many times the room of their text.
    TRY(request_reserve(request, 8 * (int64_t)strlen((const char *)wire.data), error));
    return message_decode(wire, &request->body, error);
}

static Status call_handler(Request *request, Error *error) {
    TRY(request->poll.looks == 0 ? decode_body(request, error) : STATUS_OK);
    request->now = time_now();
    if (request->route->mode == ROUTE_BORROWS_ITSELF || request->route->mode == ROUTE_BULK) {
        return request->route->handle(request, error);
    }
    TRY(database_borrow(request->store->index, &request->index, error));
    Status status = request->route->handle(request, error);
    status = database_outcome(request->index, status, error);
    BorrowedDatabase_release(&request->index);
    return status;
}

static Status encode_reply(Request *request, Error *error) {
    if (request->raw_type) {
        return buffer_status(&request->raw, error);
    }
    request->reply.json = request->reply.json ? request->reply.json : json_object();
    request->raw_type =
        request->reply.attachments.count > 0 ? "application/octet-stream" : "application/json";
    return message_encode(&request->reply, &request->raw, error);
}

static void forget_reply(Request *request) {
    Message_release(&request->reply);
    Buffer_release(&request->raw);
    request->raw_type = NULL;
}

static void respond(Request *request, Status status) {
    request->coordinator->counters[COUNTER_REQUESTS]++;
    http_add_reply_header(request->exchange, "Croft-Version", CROFT_VERSION);
    if (request->coordinator->options.signs_urls) {
        http_add_reply_header(request->exchange, SIGNED_URLS_HEADER, "1");
    }
    if (status == STATUS_UNAUTHORIZED) {
        http_add_reply_header(request->exchange, "WWW-Authenticate", "Bearer");
    }
    if (status != STATUS_OK || !request->streams) {
        http_reply(request->exchange, status_info(status)->http_code, request->raw_type,
                   &request->raw);
    }
    long_poll_end(request);
    forget_reply(request);
    Message_release(&request->body);
    // Thousands of replies may wait to be sent.
    if (!request->streams) {
        Arena_release(&request->arena);
    }
}

static Status handle(void *context, HttpExchange *exchange, Error *error) {
    Request *request = http_state(exchange);
    request->poll.found_nothing = false;
    TRY(admit(context, exchange, error));
    TRY(call_handler(request, error));
    if (request->poll.found_nothing && !request->poll.last) {
        forget_reply(request);
        Arena_release(&request->arena);
        return STATUS_OK;
    }
    TRY(request->streams ? STATUS_OK : encode_reply(request, error));
    respond(request, STATUS_OK);
    return STATUS_OK;
}

static void describe_failure(Request *request, const Error *error) {
    Coordinator *coordinator = request->coordinator;
    bool refused = error->status == STATUS_UNAUTHORIZED || error->status == STATUS_FORBIDDEN;
    bool faulty = error->status == STATUS_FAILED || error->status == STATUS_EXHAUSTED;
    if (refused || faulty) {
        coordinator->counters[refused ? COUNTER_REFUSED : COUNTER_FAULTS]++;
        coordinator_log(coordinator, refused ? "request refused" : "request failed",
                        json_pack("{s:s, s:o}", "route", request->route ? request->route->path : "",
                                  "message", json_of_text(error->message)));
    }
    SCOPED(Json) json = json_pack("{s:o}", "error", json_of_error(error));
    Error ignored;
    json_append(json, &request->raw, &ignored);
    request->raw_type = "application/json";
}

static void explain(void *context, HttpExchange *exchange, const Error *error) {
    Request *request = http_state(exchange);
    request->coordinator = context;
    request->exchange = exchange;
    forget_reply(request);
    if (error->status == STATUS_UNAUTHORIZED && request->route->mode == ROUTE_PAGE) {
        Error ignored;
        request->route->handle(request, &ignored);
    } else {
        describe_failure(request, error);
    }
    respond(request, error->status);
}

static void release(void *context, HttpExchange *exchange) {
    (void)context;
    Arena_release(&((Request *)http_state(exchange))->arena);
}

static Status open_public_endpoint(Server *server, const CoordinatorOptions *options,
                                   Error *error) {
    TRY(listen_on_network(options->listen, options->certificate ? "https" : "http",
                          &server->public_endpoint, error));
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : INT_MAX;
    HttpEndpoint endpoint = {server->public_endpoint, (int)smaller(count, EVENT_THREAD_LIMIT),
                             options->certificate, options->private_key};
    return http_server_open(server->http, &endpoint, error);
}

// An abstract Unix socket with a new name. It leaves no file behind, however the process ends.
static Status open_private_endpoint(Server *server, Error *error) {
    Listening *endpoint = &server->private_endpoint;
    snprintf(endpoint->url, sizeof endpoint->url, PRIVATE_SCHEME "croft-%.32s", random_text().text);
    struct sockaddr_un address;
    socklen_t length = private_socket_address(endpoint->url, &address);
    TRY(listen_on_address((struct sockaddr *)&address, length, endpoint, error));
    return http_server_open(server->http, &(HttpEndpoint){*endpoint, 1}, error);
}

Status server_start(Coordinator *coordinator, Error *error) {
    Server *server = coordinator->server = calloc(1, sizeof *server);
    if (!server) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    const CoordinatorOptions *options = &coordinator->options;
    HttpService service = {.context = coordinator,
                           .state_bytes = sizeof(Request),
                           .is_bulk = is_bulk,
                           .admit = admit,
                           .handle = handle,
                           .explain = explain,
                           .release = release,
                           .budget_bytes = BUDGET_BYTES,
                           .spool_folder = options->store->folder.text};
    TRY(http_server_create(&service, &server->http, error));
    int code = pthread_create(&server->relay, NULL, long_poll_relay, coordinator);
    server->relaying = code == 0;
    if (code != 0) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(code));
    }
    TRY(options->listen ? open_public_endpoint(server, options, error) : STATUS_OK);
    return open_private_endpoint(server, error);
}

void server_stop(Server *server) {
    if (server && server->relaying) {
        pthread_join(server->relay, NULL);
    }
    if (server) {
        http_server_destroy(server->http);
    }
    free(server);
}

const char *server_url(const Server *server, bool of_private_socket) {
    return (of_private_socket ? &server->private_endpoint : &server->public_endpoint)->url;
}
