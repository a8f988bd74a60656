// An HTTP server for any service. A few event threads move all bytes, and the service's functions
// run on a pool of threads, where they may block. No connection holds a thread while it waits for
// its peer or is parked, and a slow peer holds little memory.
#pragma once

#include "base/buffer.h"
#include "http/listener.h"
#include "http/parking.h"

typedef struct HttpServer HttpServer;
typedef struct HttpExchange HttpExchange; // a request and its reply

// One exchange's calls never overlap. The texts outlive the server.
typedef struct {
    void *context;
    size_t state_bytes; // see http_state
    // Whether the request moves bulk data. Those, and all streams, have a pool of their own, so
    // that a store that hangs holds up no other request. It must not block.
    bool (*is_bulk)(void *context, HttpExchange *exchange);
    // Unless it is NULL: whether `admit` and `handle` are so brief for this request that an event
    // thread may call them itself, which saves waking another. It must not block.
    bool (*is_instant)(void *context, HttpExchange *exchange);
    // Decides on the headers alone whether a large body is read. A small one is read unasked.
    Status (*admit)(void *context, HttpExchange *exchange, Error *error);
    // Replies, fails, or parks or lends the exchange, and is then called again.
    Status (*handle)(void *context, HttpExchange *exchange, Error *error);
    // Replies with a failure: one of the two above, or the server's own.
    void (*explain)(void *context, HttpExchange *exchange, const Error *error);
    // Releases the state, however the exchange ended. It must not block.
    void (*release)(void *context, HttpExchange *exchange);
    int64_t budget_bytes;     // for the bodies of all requests, and http_reserve
    int64_t reply_bytes;      // that large replies may hold, before more of them go to files
    const char *spool_folder; // where a body or a reply waits for a slow peer
} HttpService;

// Sets `created`, even if it fails.
Status http_server_create(const HttpService *service, HttpServer **created, Error *error);

typedef struct {
    Listening listening; // the server takes its socket over
    int event_threads;
    const char *certificate; // PEM, as is the key; NULL for plain HTTP
    const char *private_key;
} HttpEndpoint;

// A server has up to two.
Status http_server_open(HttpServer *server, const HttpEndpoint *endpoint, Error *error);
// Gives each parked exchange a last call, and waits for all calls. `server` may be NULL.
void http_server_destroy(HttpServer *server);
// For the queues that its exchanges are parked in.
Parking *http_server_parking(HttpServer *server);
// In the bodies of all replies so far.
int64_t http_server_sent_bytes(const HttpServer *server);

// The request. Its texts last as long as the exchange, and one that is missing is NULL.

// The service's own `state_bytes`, zeroed at first.
void *http_state(HttpExchange *exchange);
const char *http_method(const HttpExchange *exchange);
const char *http_path(const HttpExchange *exchange);
const char *http_header(const HttpExchange *exchange, const char *name);
const char *http_query(const HttpExchange *exchange, const char *key);
// What follows "Authorization: Bearer ".
const char *http_bearer_token(const HttpExchange *exchange);
// The length that the headers give; INT64_MAX for a body that comes without one.
int64_t http_body_bytes(const HttpExchange *exchange);
// The service may take it over.
Buffer *http_body(HttpExchange *exchange);

// Takes memory from the budget until the exchange has its reply. It waits a while for it, and then
// fails as STATUS_UNREACHABLE.
Status http_reserve(HttpExchange *exchange, int64_t bytes, Error *error);
// Gives all of it back now, and that of the body.
void http_give_back(HttpExchange *exchange);

// Has `handle` called again when the queue is woken, at `deadline` on the stopwatch, when the peer
// hangs up, or when the server stops. `wakes` is from parking_count_wakes, taken before the look
// that found nothing.
void http_park(HttpExchange *exchange, ParkingQueue *queue, unsigned wakes, double deadline);
// Once `handle` has succeeded, gives the exchange to `take`, which must not block. Any thread may
// then call http_return, and must, before the server is destroyed.
void http_lend(HttpExchange *exchange, void (*take)(HttpExchange *exchange));
// Has `handle` called again: before this returns if it `is_instant`, and otherwise on a pool.
void http_return(HttpExchange *exchange, bool is_instant);
bool http_has_hung_up(const HttpExchange *exchange);

// The reply.

// It copies both.
void http_add_reply_header(HttpExchange *exchange, const char *name, const char *value);
// Takes the body over. A large reply to a GET gets an ETag, and can be resumed with a Range.
void http_reply(HttpExchange *exchange, int code, const char *type, Buffer *body);

// A body that is read a segment at a time, as its peer takes it.
typedef struct {
    int64_t bytes;
    const char *tag; // an ETag, unquoted: it differs if the bytes do
    // Appends at least one byte from `offset` on. `wanted` is advice. A failure cuts the reply off.
    Status (*read)(void *context, int64_t offset, int64_t wanted, Buffer *segment, Error *error);
    void *context; // lasts as long as the exchange
} HttpStream;

// Replies with 200, or to a Range with 206. It reads the first segment, and fails if that does.
Status http_reply_with_stream(HttpExchange *exchange, const char *type, const HttpStream *stream,
                              Error *error);
