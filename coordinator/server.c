#include "coordinator/server.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/late.h"
#include "coordinator/listener.h"
#include "coordinator/request.h"

enum {
    CONNECTION_LIMIT = 4096,
    CONNECTION_BUFFER_BYTES = 48 << 10,
    THREAD_STACK_BYTES = 1 << 20,
    STALL_SECONDS = 10,
    // A refused body up to this size is read and dropped, so that the client gets to hear why.
    // libcurl asks before it sends a larger one.
    DRAIN_BYTES = 1 << 20,
};

typedef struct {
    Listening listening;
    struct MHD_Daemon *daemon;
} Door;

struct Server {
    Coordinator *coordinator;
    Door public_door, private_door;
};

typedef struct {
    Request request;
    Error refusal; // its status is STATUS_OK unless the request was refused before its body came
} Exchange;

static const char *header(const Request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

static Status identify(Request *request, Error *error) {
    static const char BEARER[] = "Bearer ";
    const char *given = header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!given || strncasecmp(given, BEARER, strlen(BEARER)) != 0) {
        return FAIL(error, STATUS_UNAUTHORIZED, "the farm needs a token: set CROFT_TOKEN");
    }
    const char *secret = given + strlen(BEARER);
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

// Decides on the headers alone.
static Status admit(Request *request, const char *method, const char *path, int64_t body_bytes,
                    Error *error) {
    TRY(route_find(method, path, &request->arena, &request->route, &request->operand, error));
    const Route *route = request->route;
    if (route->manner != ROUTE_PUBLIC) {
        TRY(identify(request, error));
        if (!scope_allows(request->identity.scope, route->scope)) {
            return FAIL(error, STATUS_FORBIDDEN, "this needs the scope %s, and the token %s has %s",
                        scope_name(route->scope), request->identity.name,
                        scope_name(request->identity.scope));
        }
    }
    if (body_bytes > route->body_limit_bytes) {
        return FAIL(error, STATUS_TOO_LARGE,
                    "%s takes a Content-Length of at most %" PRId64 " bytes", route->path,
                    route->body_limit_bytes);
    }
    const char *key = header(request, "Idempotency-Key");
    if (key) {
        TRY(text_check("the Idempotency-Key", key, NAME_LIMIT_BYTES, error));
        request->key = arena_format(&request->arena, "%s %s", request->identity.name, key);
    }
    TRY(request_reserve(request, body_bytes, error));
    buffer_extend(&request->body.wire, (size_t)body_bytes);
    buffer_clear(&request->body.wire);
    return STATUS_OK;
}

static Status call_handler(Request *request, Error *error) {
    TRY(buffer_status(&request->body.wire, error));
    request->coordinator->counters[COUNTER_RECEIVED_BYTES] += (int64_t)request->body.wire.size;
    // Jansson's values take many times the room of their text.
    Bytes wire = buffer_bytes(&request->body.wire);
    TRY(request_reserve(request, 8 * (int64_t)strlen((const char *)wire.data), error));
    TRY(message_decode(wire, &request->body, error));
    request->now = time_now();
    if (request->route->manner == ROUTE_BORROWS_ITSELF) {
        return request->route->handle(request, error);
    }
    TRY(database_borrow(request->store->index, &request->index, error));
    Status status = request->route->handle(request, error);
    status = database_outcome(request->index, status, error);
    BorrowedDatabase_release(&request->index);
    return status;
}

static Status handle(Request *request, Error *error) {
    TRY(call_handler(request, error));
    if (request->raw_type) {
        return buffer_status(&request->raw, error);
    }
    request->reply.json = request->reply.json ? request->reply.json : json_object();
    request->raw_type =
        request->reply.attachments.count > 0 ? "application/octet-stream" : "application/json";
    return message_encode(&request->reply, &request->raw, error);
}

static void describe_failure(Request *request, Status status, Error *error) {
    error->status = status;
    Coordinator *coordinator = request->coordinator;
    bool refused = status == STATUS_UNAUTHORIZED || status == STATUS_FORBIDDEN;
    bool faulty = status == STATUS_FAILED || status == STATUS_EXHAUSTED;
    if (refused || faulty) {
        coordinator->counters[refused ? COUNTER_REFUSED : COUNTER_FAULTS]++;
        coordinator_log(coordinator, refused ? "request refused" : "request failed",
                        json_pack("{s:s, s:o}", "route", request->route->path, "message",
                                  json_of_text(error->message)));
    }
    Buffer_release(&request->raw);
    SCOPED(Json) json = json_pack("{s:o}", "error", json_of_error(error));
    json_append(json, &request->raw, error);
    request->raw_type = "application/json";
}

static enum MHD_Result respond(Request *request, Status status, Error *error) {
    if (status == STATUS_UNAUTHORIZED && request->route->manner == ROUTE_PAGE) {
        request->route->handle(request, error);
    } else if (status != STATUS_OK) {
        describe_failure(request, status, error);
    }
    atomic_llong *counters = request->coordinator->counters;
    counters[COUNTER_REQUESTS]++;
    counters[COUNTER_SENT_BYTES] += (int64_t)request->raw.size;
    struct MHD_Response *response = MHD_create_response_from_buffer(
        request->raw.size, request->raw.data, MHD_RESPMEM_PERSISTENT);
    if (!response) {
        return MHD_NO;
    }
    MHD_add_response_header(response, "Croft-Version", CROFT_VERSION);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, request->raw_type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (status == STATUS_UNAUTHORIZED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    }
    enum MHD_Result result =
        MHD_queue_response(request->connection, (unsigned)status_info(status)->http_code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result begin_exchange(Server *server, struct MHD_Connection *connection,
                                      const char *path, const char *method, void **state) {
    Exchange *exchange = *state = calloc(1, sizeof *exchange);
    if (!exchange) {
        return MHD_NO;
    }
    Request *request = &exchange->request;
    *request = (Request){.coordinator = server->coordinator,
                         .store = server->coordinator->options.store,
                         .connection = connection};
    const char *length = header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    int64_t body_bytes = length ? strtoll(length, NULL, 10) : 0;
    if (body_bytes < 0 || header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING)) {
        body_bytes = INT64_MAX;
    }
    Error *refusal = &exchange->refusal;
    refusal->status = admit(request, method, path, body_bytes, refusal);
    return refusal->status != STATUS_OK && body_bytes > DRAIN_BYTES
               ? respond(request, refusal->status, refusal)
               : MHD_YES;
}

// libmicrohttpd calls this once for the headers, once for each part of the body, and once more.
static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *part,
                                  size_t *part_bytes, void **state) {
    (void)version;
    Exchange *exchange = *state;
    // The time that the coordinator takes is no stall of the client's.
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    enum MHD_Result result = MHD_YES;
    if (!exchange) {
        result = begin_exchange(server, connection, path, method, state);
    } else if (*part_bytes > 0) {
        bool kept = exchange->refusal.status == STATUS_OK;
        buffer_append(&exchange->request.body.wire, part, kept ? *part_bytes : 0);
        *part_bytes = 0;
    } else {
        Error *error = &exchange->refusal;
        Status status = error->status ? error->status : handle(&exchange->request, error);
        result = respond(&exchange->request, status, error);
    }
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)STALL_SECONDS);
    return result;
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode code) {
    (void)connection;
    (void)code;
    (void)context;
    Exchange *exchange = *state;
    if (!exchange) {
        return;
    }
    Request *request = &exchange->request;
    Buffer_release(&request->raw);
    request_lighten(request);
    Message_release(&request->body);
    Message_release(&request->reply);
    Arena_release(&request->arena);
    free(exchange);
    *state = NULL;
}

static Status open_door(Server *server, Door *door, const char *certificate, Error *error) {
    TRY(late_load(LATE_LIBMICROHTTPD, error));
    struct MHD_OptionItem secure[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)server->coordinator->options.private_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, server},
        {MHD_OPTION_LISTEN_SOCKET, door->listening.socket},
        {MHD_OPTION_CONNECTION_LIMIT, CONNECTION_LIMIT},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BUFFER_BYTES},
        {MHD_OPTION_CONNECTION_TIMEOUT, STALL_SECONDS},
        {MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK_BYTES},
        {certificate ? MHD_OPTION_ARRAY : MHD_OPTION_END, 0, secure},
        {MHD_OPTION_END},
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     (certificate ? MHD_USE_TLS : 0);
    door->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, server, MHD_OPTION_ARRAY,
                                    options, MHD_OPTION_END);
    return door->daemon ? STATUS_OK
                        : FAIL(error, STATUS_FAILED, "cannot serve on %s%s", door->listening.url,
                               certificate ? ": are the certificate and its key a PEM pair?" : "");
}

Status server_start(Coordinator *coordinator, Error *error) {
    Server *server = coordinator->server = malloc(sizeof *server);
    if (!server) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    *server = (Server){coordinator};
    const CoordinatorOptions *options = &coordinator->options;
    if (options->listen) {
        TRY(listen_on_network(options->listen, options->certificate ? "https" : "http",
                              &server->public_door.listening, error));
        TRY(open_door(server, &server->public_door, options->certificate, error));
    }
    TRY(listen_privately(&server->private_door.listening, error));
    return open_door(server, &server->private_door, NULL, error);
}

// A door that never opened may have lacked the library.
static void close_door(const Door *door) {
    if (door->daemon) {
        MHD_stop_daemon(door->daemon);
    }
}

void server_stop(Server *server) {
    if (server) {
        close_door(&server->public_door);
        close_door(&server->private_door);
    }
    free(server);
}

const char *server_url(const Server *server, bool of_private_socket) {
    return (of_private_socket ? &server->private_door : &server->public_door)->listening.url;
}
